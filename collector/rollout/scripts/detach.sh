# Has systemd run `program`, so that a lost connection cannot stop it midway, and prints its report.
# Without a program, it only waits for the one that `ticket` started.
# Given: ticket, program, leave_nothing.

main() {
    local pid error
    if [[ $program ]]; then
        mkdir -p -m 700 $scratch
        # It may hold a join token, so it lies in memory, and only until bash has opened it.
        printf '%s\n' 'rm -f "$0" "${0%/*}"/*.report; exec >"$0.report"' "$program" >"$scratch/$ticket"
        # The unit's name is also the lock.
        error=$(systemd-run --quiet --collect --unit $worker --description 'collector deploy' \
            "$BASH" "$scratch/$ticket" 2>&1) || {
            rm "$scratch/$ticket"
            [[ $error != *already* ]] || error='another deploy is at work on it. Run this again later.'
            fail "$error"
        }
    fi
    pid=$(systemctl show $worker -p MainPID --value)
    ((pid == 0)) || tail --pid "$pid" -s 0.2 -f /dev/null
    # The report stays until the next change, since we cannot tell whether anyone still hears us.
    [[ ! -e $scratch/$ticket.report ]] || cat "$scratch/$ticket.report"
    [[ ! $leave_nothing ]] || rm -rf $scratch
}
