# Unpacks the bundle on standard input. The running agent is not disturbed.
# Given: release, interpreter.

load='import sys; sys.path.append(sys.argv[1]); import agent.cli, agent.daemon, agent.doctor'

main() {
    local said groups stranger=65533
    must "write to $top" mkdir -p $top/releases
    draft=$(mktemp -d $top/releases/.upload.XXXXXX) || fail "cannot write to $top/releases"
    trap 'rm -rf "$draft"' EXIT
    said=$(tar -xzf - --no-same-owner -C "$draft" 2>&1) || fail "cannot unpack the bundle: ${said##*: }"
    chmod 755 "$draft"
    [[ ! $interpreter ]] || ln -s "$interpreter" "$draft/python"
    # Loading it also compiles it, which the agent could not save and would repeat at every start.
    # Not as root, since others may own the interpreter, nor as the agent, whose jobs could then alter it.
    while getent passwd $stranger >/dev/null; do ((stranger--)); done
    groups=$(id -G $account 2>/dev/null) || groups=$stranger
    find "$draft" -mindepth 1 -type d -exec chown $stranger {} +
    if ! said=$(setpriv --reuid $stranger --regid $stranger --groups "${groups// /,}" \
        "$draft/python" -I -S -c "$load" "$draft/lib" 2>&1); then
        said=$(last_line "$said")
        say broken "${said//"$draft"/$top/releases/$release}"
        return
    fi
    must "write to $top" chown -hR 0:0 "$draft"
    sync -f "$draft"
    # Another deploy may have been quicker.
    mv -T "$draft" "$top/releases/$release" 2>/dev/null || [[ -d $top/releases/$release ]]
}
