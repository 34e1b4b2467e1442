# Runs `doctor` in a copy of the agent's unit, drop-ins included, so that it sees what jobs will.

examine() {
    local copy=rackproof-doctor.service key
    {
        systemctl cat $unit
        printf '\n[Service]\n'
        for key in Exec{Start,StartPre,StartPost,Reload,Stop,StopPost}; do
            echo "$key="
        done
        printf '%s\n' "ExecStart=$command_link doctor --json" Type=oneshot Restart=no WatchdogSec=0 \
            TimeoutStartSec=300 SuccessExitStatus=1 "StandardOutput=file:$scratch/doctor" \
            RuntimeDirectoryPreserve=yes '[Unit]' 'Description=Rackproof doctor' CollectMode=inactive-or-failed
    } >/run/systemd/system/$copy
    rm -f $scratch/doctor
    systemctl start $copy
    say doctor "$(encoded $scratch/doctor)"
    rm -f /run/systemd/system/$copy $scratch/doctor
}
