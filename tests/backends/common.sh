# shellcheck shell=bash
# What the back ends' scripts share.

die() { echo "${0##*/}: $*" >&2; exit 1; }

wait_for() {
    local what=$1 deadline=$((SECONDS + ${PATIENCE:-60}))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "timed out waiting for $what (logs are under $DIR)"
        sleep 0.1
    done
}

build_loopback_shim() {
    gcc -shared -fPIC -O -o "$DIR/loopback.so" "$(dirname "$0")/loopback.c"
}
