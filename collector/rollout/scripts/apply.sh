# Brings a node to the wanted state or, if its agent does not connect, back to where it was.
# Given: release, interpreter, unit_text, settings_text, surveyed_settings, state, groups, subids, token, restart,
# patience.

undo=$top/undo
managed=("$top/current" "$command_link" "$unit_file" "$settings_file")

prepare_account() {
    local group own=(--user-group)
    if ! getent passwd $account >/dev/null; then
        ! getent group $account >/dev/null || own=(--gid "$account")
        must "create the user $account" useradd --system "${own[@]}" --no-create-home \
            --home-dir $default_state --shell "$(command -v nologin || echo /bin/false)" $account
    fi
    for group in "${groups[@]}"; do
        must "add $account to the group $group" gpasswd --add $account "$group"
    done
    [[ ! $subids ]] || must "give $account subordinate ids" give_subids
}

# A job can act as any id in its range. useradd's ranges start at 100,000, among a directory's users, and
# this one beyond those that SSSD and FreeIPA give out by default.
give_subids() {
    local kind first start count size=65536
    for kind in uid gid; do
        ! has_subids $kind || continue
        : >>/etc/sub$kind || return
        first=2100000000
        while IFS=: read -r _ start count; do
            [[ $start:$count =~ ^[1-9][0-9]*:[1-9][0-9]*$ ]] || continue
            ((start >= first + size || start + count <= first)) || first=$((start + count))
        done < <(sort -t: -k2,2n /etc/sub$kind)
        usermod --add-sub${kind}s "$first-$((first + size - 1))" $account || return
    done
}

# A copy that a crash has left is kept, since it is of the last state that was known to work.
save() {
    local file
    [[ ! -d $undo ]] || return 0
    rm -rf $undo.new && mkdir $undo.new || return
    for file in "${managed[@]}"; do
        [[ ! -e $file && ! -L $file ]] || cp -a "$file" $undo.new/ || return
    done
    mv $undo.new $undo && sync -f $undo
}

restore() {
    local file saved
    [[ -e $undo/$unit ]] || systemctl disable --quiet $unit
    for file in "${managed[@]}"; do
        saved=$undo/${file##*/}
        if [[ -e $saved || -L $saved ]]; then
            cp -aT --remove-destination "$saved" "$file"
        else
            rm -f "$file"
        fi
    done
    systemctl daemon-reload
    rm -rf $undo
}

# Keeps the owner and mode of a file that exists.
write() {
    [[ ! -f $1 || $(encoded "$1") != "$2" ]] || return 0
    mkdir -p "${1%/*}" && rm -f "$1.new" || return
    [[ ! -f $1 ]] || cp -pL "$1" "$1.new" || return
    base64 -d <<<"$2" >"$1.new" && mv "$1.new" "$1"
}

link() { ln -sfn "$1" "$2.new" && mv -T "$2.new" "$2"; }

# Not as root: the folder is the agent's, which could have left a link in it.
in_state() { "${as_agent[@]}" sh -ec "umask 077; cd \"\$0\"; $1" "$state"; }

own_state() {
    mkdir -p "${state%/*}/" && mkdir -p -m 700 "$state" || return
    [[ $(stat -Lc %U "$state") != "$account" ]] || return 0
    if [[ $state != "$default_state" && ! -f $state/credential.json && $(ls -A -I lost+found "$state/") ]]; then
        echo "$state holds others' files. Set \`state\` in its agent.yaml to a folder of its own"
        return 1
    fi
    chown -R $account: "$state/"
}

place_token() {
    [[ $token ]] || return 0
    printf '%s\n' "$token" |
        in_state 'rm -f credential.old; [ ! -e credential.json ] || mv credential.json credential.old; cat >join-token'
}

switch() {
    local folder=$top/releases/$release
    [[ -d $folder ]] || { echo "another deploy has removed $folder"; return 1; }
    { [[ ! $interpreter ]] || link "$interpreter" "$folder/python"; } &&
        link "releases/$release" $top/current &&
        mkdir -p "${command_link%/*}" && link $top/current/bin/rackproof-agent $command_link &&
        write $unit_file "$unit_text" && write $settings_file "$settings_text" &&
        own_state && place_token && systemctl enable --quiet $unit && sync -f $top
}

has_died() {
    [[ ${service[ActiveState]} == failed || ${service[SubState]} == auto-restart* ]] || ((service[NRestarts]))
}

start() {
    local began=$SECONDS waited
    printf -v started '%(%s)T' -1
    systemctl reset-failed $unit 2>/dev/null
    systemctl start --no-block $unit || return
    while look; ! has_died; do
        ! is_connected || return 0
        waited=$((SECONDS - began))
        ((waited < patience)) || break
        sleep $((1 + waited / 5))
    done
    return 1
}

why_absent() {
    local said
    journalctl --sync
    said=$(last_line "$(journalctl -q -o cat -n 1 --since "@$started" _SYSTEMD_UNIT=$unit)")
    if has_died; then
        echo "its agent exited: ${said:-${service[Result]}}"
    else
        echo "its agent did not connect in $patience s: ${service[StatusText]:-${said:-it is silent}}"
    fi
}

# Keeps the named releases, so that going back needs no upload.
prune() {
    local folder
    for folder in "$top"/releases/{*,.upload.*}; do
        [[ " $* " == *" releases/${folder##*/} "* ]] || rm -rf "$folder"
    done
}

roll_back() {
    say absent "$1"
    systemctl stop $unit
    restore
    [[ ! $token ]] || in_state 'rm -f join-token; [ ! -e credential.old ] || mv credential.old credential.json'
    [[ $(readlink $top/current) == "releases/$release" ]] || rm -rf "$top/releases/$release"
    if [[ ! $was_running || ! -e $unit_file ]]; then
        systemctl reset-failed $unit 2>/dev/null
        say rollback undone
    elif start; then
        say rollback returned
    else
        say rollback lost
    fi
    exit 0
}

main() {
    local error previous
    [[ $(encoded $settings_file) == "$surveyed_settings" ]] ||
        fail "$settings_file was edited during the deploy. Run it again."
    install_packages
    if [[ ! $restart ]]; then
        must 'enable the unit' systemctl enable --quiet $unit
        examine
        say done yes
        return
    fi
    prepare_account
    choose_user
    must "write to $top" save
    previous=$(readlink $undo/current)
    look
    [[ ${service[ActiveState]} != activ* ]] || { was_running=yes; systemctl stop $unit; }
    error=$(switch 2>&1) || roll_back "cannot install: $(last_line "$error")"
    start || roll_back "$(why_absent)"
    # This also gives an agent that connects and then crashes the time to do so.
    examine
    look
    ! has_died || roll_back "$(why_absent)"
    rm -rf $undo
    [[ ! $token ]] || in_state 'rm -f credential.old'
    [[ $previous == "releases/$release" ]] || prune "releases/$release" "$previous"
    say done yes
}
