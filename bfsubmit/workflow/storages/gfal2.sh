# shellcheck shell=sh
# gfal2 takes storage URLs, so the address says which element holds the file.

# By default gfal-copy gives up after 30 minutes, however well the transfer goes.
copy() { gfal-copy -f -t 0 -T 86400 "$@"; }

download() { copy "$1" "file://$2"; }

upload() { copy -p "file://$1" "$2"; }

replicate() { false; }

remove() { gfal-rm "$1"; }
