# What the setup scripts share.

give_up() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Only if this user may do so without a password.
apt_install() {
    local sudo=()
    command -v apt-get >/dev/null || give_up "there is no apt-get here to install $*"
    if ((EUID)); then
        sudo -n true 2>/dev/null || give_up "installing needs root: sudo apt install $*"
        sudo=(sudo -n)
    fi
    echo "${0##*/}: installing $*" >&2
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    "${apt[@]}" update >/dev/null || true # one broken source need not stop the install
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null || give_up "apt-get could not install $*"
}
