# shellcheck shell=sh
# A disk that the nodes share.

download() { cp "$1" "$2"; }

# The rename makes the file appear whole.
upload() {
    gasw_part=${2%/*}/.part-$(uname -n)-$$
    [ ! -d "$2" ] && mkdir -p "${2%/*}/" && cp "$1" "$gasw_part" && mv -f "$gasw_part" "$2" && return
    rm -f "$gasw_part"
    return 1
}

replicate() { false; }

remove() { rm -f "$1"; }
