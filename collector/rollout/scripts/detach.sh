# Has systemd run `program`, so that a lost connection cannot stop it midway, and prints its report.
# Without a program, it only waits for the one that `ticket` started.

main() {
    local pid error
    if [[ $program ]]; then
        mkdir -p -m 700 $scratch
        # It may hold a join token, so it lies in memory, and only until bash has opened it.
        printf '%s\n' 'rm "$0"; exec >"$0.report" 2>&1' "$program" >"$scratch/$ticket"
        # The unit's name is also the lock.
        error=$(systemd-run --quiet --collect --unit $worker --description 'collector deploy' \
            "$BASH" "$scratch/$ticket" 2>&1) || {
            rm "$scratch/$ticket"
            [[ $error != *already* ]] || error='another deploy is at work on it. Run this again later.'
            say failed "$error"
            return
        }
    fi
    pid=$(systemctl show $worker -p MainPID --value)
    ((pid == 0)) || tail --pid "$pid" -s 0.2 -f /dev/null
    cat "$scratch/$ticket.report" 2>/dev/null
    rm -f "$scratch/$ticket.report"
    rmdir $scratch 2>/dev/null
    return 0
}
