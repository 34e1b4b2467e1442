# Reports what deploy must know of a host, and changes nothing.
# Given: state, collector_host, collector_port, groups, packages, pythons.

# Any Python 3 can run it. It imports no torch, which would take seconds and could touch a GPU in use.
probe='
import importlib.util, os, re, sys
spec = importlib.util.find_spec("torch")
torch = ["-", "-"]
if spec and spec.origin:
    text = open(os.path.join(os.path.dirname(spec.origin), "version.py")).read()
    found = dict(re.findall(r"(?m)^(\w+)[^=\n]*= *[\x22\x27]([^\x22\x27 ]+)", text))
    torch = [found.get("__version__", "0"), "amd" if "hip" in found else "nvidia" if "cuda" in found else "cpu"]
kind = "t" if "t" in sys.abiflags else "" if sys.implementation.name == "cpython" else "x"
print("%d.%d%s" % (sys.version_info[0], sys.version_info[1], kind), *torch)
'

survey_pythons() {
    local path found line named=("${pythons[@]}")
    local -A seen=()
    [[ ! -f $settings_file ]] || while read -r line; do
        [[ ! $line =~ ^python:[[:space:]]+(/[^[:space:]]+)$ ]] || named+=("${BASH_REMATCH[1]}")
    done <$settings_file
    [[ $interpreter != /* ]] || named+=("$interpreter")
    for path in "${named[@]}"; do
        [[ -f $path ]] || say gone "$path"
    done
    choose_user
    # Never in home folders: whoever owns the interpreter can act as the agent.
    for path in "${named[@]}" /usr{,/local}/bin/python3{.{10..19},} \
        /opt/*/{,venv/,.venv/,envs/*/}bin/python3 /opt/venvs/*/bin/python3; do
        [[ -f $path && ! ${seen[$path]-} ]] || continue
        seen[$path]=1
        # The system's python3 is a link to one of those before it, and an upgrade may move the link.
        if [[ $path == /usr*/python3 && " ${named[*]} " != *" $path "* ]]; then
            [[ $(readlink "$path") != python3.1[0-9] ]] || continue
        fi
        if found=$(timeout 60 "${as_agent[@]}" "$path" -I -B -c "$probe" 2>/dev/null </dev/null); then
            say python "$(last_line "$found") $path"
        else
            say barred "$path"
        fi
    done
}

survey_packages() {
    local manager package
    for manager in apt-get dnf zypper; do
        ! has $manager || { say manager $manager; break; }
    done
    for package in "${packages[@]}"; do
        if [[ $manager == apt-get ]]; then
            [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]]
        else
            rpm -q --whatprovides "$package" &>/dev/null
        fi || say missing "$package"
    done
}

survey_account() {
    local name
    ! name=$(id -Gn $account 2>/dev/null) || say member "$name"
    # Where SSSD hands out subordinate ids, the files are not read.
    if { [[ ! $name ]] || is_our_account; } && ! grep -qs '^subid:.*sss' /etc/nsswitch.conf; then
        has_subids uid && has_subids gid || say unmapped yes
    fi
}

survey_installation() {
    local folder line
    say current "$(readlink $top/current)"
    for folder in "$top"/releases/*; do
        say release "${folder##*/}"
    done
    [[ ! -x $top/current/python ]] || interpreter=$(readlink $top/current/python)
    say interpreter "$interpreter"
    [[ ! -e $top/undo ]] || say unfinished yes
    [[ ! -d $scratch ]] || ! systemctl is-active --quiet $worker || say working yes
    if [[ -L $command_link ]]; then
        say link "$(readlink $command_link)"
    elif [[ -e $command_link ]]; then
        say link $command_link
    fi
    say unit "$(encoded $unit_file)"
    say settings "$(encoded $settings_file)"
    [[ ! -e $state ]] || say state yes
    if [[ -f $state/credential.json ]]; then
        # Line by line, so that its secret stays on the node.
        while IFS= read -r line; do
            [[ ! $line =~ ^\ *(\"(name|address|ca_certificate|enrolled_with)\":\ \"[^\"]*\"),?$ ]] ||
                say credential "${BASH_REMATCH[1]}"
        done <"$state/credential.json"
    fi
    look
    say enabled "${service[UnitFileState]}"
    ! is_connected || say connected yes
}

main() {
    local name error
    say boot "$(</proc/sys/kernel/random/boot_id)"
    [[ -d /run/systemd/system ]] || return 0
    say systemd "$(systemctl --version)"
    say hostname "${HOSTNAME%%.*}"
    say machine "$(uname -m)"
    say libc "$(getconf GNU_LIBC_VERSION 2>/dev/null)"
    for name in $top /opt /; do
        [[ ! -d $name ]] || { say free "$(stat -fc '%a %S' $name)"; break; }
    done
    for name in setpriv tar gzip useradd; do
        has $name || say lacks $name
    done
    for name in podman docker apptainer; do
        ! has $name || say engine $name
    done
    [[ ! -e /dev/kfd ]] || say gpu amd
    [[ ! -e /dev/nvidiactl ]] || say gpu nvidia
    survey_account
    while IFS=: read -r name _; do
        say group "$name"
    done < <(getent group "${groups[@]}")
    survey_installation
    [[ $collector_host ]] || return 0
    survey_packages
    survey_pythons
    error=$(timeout 10 bash -c ': <>"/dev/tcp/$0/$1"' "$collector_host" "$collector_port" 2>&1) || {
        error=${error%%$'\n'*}
        say unreachable "${error:+${error##*: }}"
    }
}
