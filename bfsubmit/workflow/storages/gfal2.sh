# shellcheck shell=sh
# gfal2 takes storage URLs, so the address says which element holds the file.

download() { gfal-copy -f "$1" "file://$2"; }

upload() { gfal-copy -f -p "file://$1" "$2"; }

replicate() { false; }

remove() { gfal-rm "$1"; }
