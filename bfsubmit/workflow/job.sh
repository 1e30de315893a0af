#!/bin/sh
# A GASW job. The storage's commands and the job's own steps follow these functions.
# Exit status: 1 download, 2 upload, 3 result missing, 6 application, 7 no working folder.

gasw_vo='' gasw_elements='' gasw_close='' gasw_side=''

leave() {
    [ -z "$gasw_side" ] || kill "$gasw_side" 2>/dev/null
    [ -z "$gasw_folder" ] || { cd / && rm -rf "$gasw_folder"; }
    [ -z "$2" ] || echo "$2" >&2
    echo "Exiting with return value $1 after $(($(date +%s) - gasw_began)) s"
    exit "$1"
}

enter() {
    gasw_began=$(date +%s)
    echo "Running on $(uname -nsrm)"
    gasw_folder=$(mktemp -d "$PWD/gasw.XXXXXX") || leave 7 "No working folder can be made in $PWD."
    mkdir "$gasw_folder/run"
    cd "$gasw_folder/run" || leave 7 "$gasw_folder cannot be entered."
    [ -z "$gasw_elements" ] || export SE="$gasw_elements"
    if [ -n "$gasw_close" ]; then
        gasw_close=$(printenv "VO_$(echo "$gasw_vo" | tr 'a-z.-' 'A-Z__')_DEFAULT_SE")
        gasw_elements="$gasw_close $gasw_elements"
    fi
}

twice() { "$@" || "$@"; }

# ADDRESS FILE. Some storage commands end with 0 whatever became of the file.
fetch() {
    case $1 in
        http:* | https:*)
            if command -v curl >/dev/null; then
                curl -gfsSL --speed-time 900 -o "$2" "$1" # wget gives up a stalled transfer by itself
            else
                wget -nv -O "$2" "$1"
            fi
            ;;
        *) download "$1" "$2" ;;
    esac && [ -f "$2" ]
}

# FILE ADDRESS COPIES. Fewer copies than were asked for are no failure.
store() {
    gasw_copies=0
    # shellcheck disable=SC2086
    for gasw_element in $(printf '%s\n' $gasw_elements | awk 'NF && !seen[$0]++' | grep . || echo -); do
        gasw_element=${gasw_element#-}
        if [ "$gasw_copies" = 0 ]; then
            twice upload "$1" "$2" "$gasw_element"
        else
            twice replicate "$2" "$gasw_element"
        fi && gasw_copies=$((gasw_copies + 1))
        [ "$gasw_copies" -lt "$3" ] || return 0
    done
    [ "$gasw_copies" -gt 0 ] && echo "$2 has $gasw_copies of $3 copies." >&2
}

background() {
    twice fetch "$1" "$gasw_folder/side" || leave 1 "The background script $1 cannot be downloaded."
    chmod +x "$gasw_folder/side"
    "$gasw_folder/side" &
    gasw_side=$!
}

# Finds out before the application runs whether its results can be kept.
probe() {
    gasw_probe=${1%/*}/.upload-test-$(uname -n)-${gasw_folder##*.}
    echo test >"$gasw_folder/probe"
    store "$gasw_folder/probe" "$gasw_probe" 1 || leave 2 "Nothing can be uploaded to ${1%/*}."
    remove "$gasw_probe"
}

get() {
    twice fetch "$1" "$PWD/$2" || leave 1 "$1 cannot be downloaded."
    chmod +x "$PWD/$2"
}

run() { application || leave 6 "The application exited with status $?."; }

expect() { [ -f "$PWD/$1" ] || leave 3 "The application wrote no file $1."; }

put() { store "$PWD/$1" "$2" "$3" || leave 2 "$2 cannot be uploaded."; }
