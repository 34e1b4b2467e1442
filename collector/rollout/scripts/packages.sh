# Given: manager, packages.

apt_get() { DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }

with_manager() {
    case $manager in
        apt-get)
            # Fresh images come without package lists.
            set -- install -y --no-install-recommends --no-remove "$@"
            apt_get "$@" || { apt_get update; apt_get "$@"; }
            ;;
        dnf) dnf -q -y install "$@" ;;
        zypper)
            # These say that it worked, and that it wants a reboot or a restart.
            zypper --quiet --non-interactive install --no-recommends "$@" || (($? == 102 || $? == 103))
            ;;
    esac
}

install_packages() {
    ((${#packages[@]} == 0)) || must "install ${packages[*]}" with_manager "${packages[@]}"
}
