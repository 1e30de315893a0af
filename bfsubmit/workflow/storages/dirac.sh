# shellcheck shell=sh disable=SC2154
# DIRAC's data management.

# It downloads into the current folder, under the file's own name.
download() (
    gasw_landing=$(mktemp -d "$2.XXXXXX") || exit
    trap 'rm -rf "$gasw_landing"' EXIT
    cd "$gasw_landing" && dirac-dms-get-file "$1" && mv "./${1##*/}" "$2"
)

upload() {
    remove "$2" >/dev/null 2>&1
    dirac-dms-add-file "$2" "$1" "$3"
}

replicate() { dirac-dms-replicate-lfn "$1" "$2"; }

# It takes an argument that is also a local path for a list of LFNs, so it always gets a list.
remove() { printf '%s\n' "$1" >"$gasw_folder/lfns" && dirac-dms-remove-files "$gasw_folder/lfns"; }
