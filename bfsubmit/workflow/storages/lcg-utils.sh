# shellcheck shell=sh disable=SC2154
# lcg-utils, with an LFC catalogue.

download() {
    case $1 in /*) set -- "lfn:$1" "$2" ;; esac
    lcg-cp --vo "$gasw_vo" "$1" "file:$2"
}

upload() {
    remove "$2" 2>/dev/null
    lfc-mkdir -p "${2%/*}/" && lcg-cr --vo "$gasw_vo" ${3:+-d "$3"} -l "lfn:$2" "file:$1"
}

replicate() { lcg-rep --vo "$gasw_vo" -d "$2" "lfn:$1"; }

remove() { lcg-del --vo "$gasw_vo" -a "lfn:$1"; }
