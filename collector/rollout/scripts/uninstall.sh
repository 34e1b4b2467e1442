# Removes the agent and all that is its own. A collector on the same host keeps what it needs.
# Given: state.

main() {
    look
    [[ ! ${service[UnitFileState]} ]] || must 'stop the agent' systemctl disable --now --quiet $unit
    [[ $(readlink $command_link) != "$top"/* ]] || rm $command_link
    # A state folder that the operator chose may hold anything.
    rm -f "$state"/{credential.json,join-token}
    must 'remove its files' rm -rf --one-file-system $unit_file $unit_file.d $settings_file $default_state \
        $top/{current,releases,undo}{,.new}
    rmdir $top ${settings_file%/*} ${default_state%/*} 2>/dev/null
    systemctl daemon-reload
    systemctl reset-failed $unit 2>/dev/null
    # Its subordinate ids go with it.
    if is_our_account; then
        must "remove the user $account" userdel $account
        groupdel $account 2>/dev/null
    fi
    say done yes
}
