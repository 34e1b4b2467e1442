# Comes before each of the other scripts, which define `main` and run as root. See __init__.py.

export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022
shopt -s nullglob
cd /

account=rackproof
unit=rackproof-agent.service
top=/opt/rackproof
command_link=/usr/local/bin/rackproof-agent
unit_file=/etc/systemd/system/$unit
settings_file=/etc/rackproof/agent.yaml
default_state=/var/lib/rackproof/agent
worker=rackproof-deploy.service
scratch=/run/rackproof-deploy

# Marked, because a login shell may print anything.
say() { printf '@rackproof %s %s\n' "$1" "${2//$'\n'/ }"; }

fail() {
    say failed "$1"
    exit 0
}

has() { command -v "$1" >/dev/null; }

encoded() { [[ ! -f $1 ]] || base64 -w0 "$1"; }

last_line() {
    local text=${1%"${1##*[![:space:]]}"}
    printf %s "${text##*$'\n'}"
}

# must WHAT COMMAND...
must() {
    local output
    output=$("${@:2}" 2>&1 </dev/null) || fail "cannot $1: $(last_line "$output")"
}

# Fills `service` with systemd's view of the agent.
look() {
    local key value
    declare -gA service=()
    while IFS='=' read -r key value; do
        service[$key]=$value
    done < <(systemctl show "$unit" -p ActiveState,SubState,UnitFileState,StatusText,NRestarts,Result)
}

is_connected() { [[ ${service[ActiveState]} == active && ${service[StatusText]} == Connected* ]]; }

# An account from a directory, or one that someone else made, is not ours to remove or give ids to.
is_our_account() { grep -q "^$account:.*:$default_state:" /etc/passwd; }

# has_subids uid|gid
has_subids() { grep -Eqs "^($account|$(id -u $account 2>/dev/null)):" "/etc/sub$1"; }

# Sets `agent_uid`, and `as_agent` to put before a command.
# Until the account exists, nobody stands in for it.
choose_user() {
    local entry gid
    if entry=$(getent passwd $account); then
        IFS=: read -r _ _ agent_uid gid _ <<<"$entry"
        as_agent=(setpriv --reuid "$agent_uid" --regid "$gid" --init-groups)
    else
        agent_uid=65534
        as_agent=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    fi
}
