#!/bin/sh
# Sent to the shell on a host, which then answers one request after another.
# shellcheck disable=SC2016

# serve TOKEN: a request is the line "TOKEN SIZE COMMAND", then SIZE bytes of input.
# Nothing more is sent until the reply has come, so head cannot read too far.
serve() {
    for tool in cat env find head ln ls mkdir rm tail tar timeout wc xargs; do
        command -v "$tool" >/dev/null || { echo "There is no $tool on the PATH $PATH."; exit 1; }
    done
    cd / || exit
    exec 3>&1
    echo "$1"
    while read -r token size request; do
        echo "$token"
        errors=$({ head -c "$size" | answer "$request"; } 2>&1 >&3 3>&-)
        printf '%s %s\n%s%s.\n' "$token" "$?" "$errors" "$token"
    done
    exit
}

answer() {
    (eval "$1")
    status=$?
    cat >/dev/null
    return "$status"
}

# environments TOKEN SECONDS: that of this session, then that of a login. Only a login reads the
# profiles that set up a scheduler. tcsh takes -l only as its one argument, and the empty lines
# answer a profile's questions.
environments() {
    env -0
    echo "$1"
    printf '\n\n\n\nexec /bin/sh -c "echo %s; env -0"\n' "$1" |
        { cd && timeout -s KILL "$2" "${SHELL:-/bin/sh}" -l; } 2>/dev/null
}

# run INPUT SECONDS NAME=VALUE... COMMAND...
run() {
    input=$1 seconds=$2
    shift 2
    printf %s "$input" | timeout -s KILL "$seconds" env -i "$@"
}

# The rest is the workspace. Its callers judge the errors by their text.

# inside ROOT FUNCTION ARGUMENT...
inside() {
    export LC_ALL=C
    umask 077
    # Unlike cd, ls says why.
    cd "$1" 2>/dev/null || { ls -d "$1/." >/dev/null; return; }
    shift
    "$@"
}

# unpack ROOT: the input is a tar archive.
unpack() {
    export LC_ALL=C
    umask 077
    mkdir -p "$1" && tar -x -m -o -f - -C "$1"
}

# ends LIMIT PATH...: the ends of the regular files, each under tail's heading.
ends() {
    limit=$1
    shift
    printf '%s\0' "$@" | xargs -0 sh -c 'find -L "$@" -maxdepth 0 -type f -print0' sh |
        xargs -0 -r sh -c 'echo; exec tail -v -c "$0" "$@"' "$limit"
}

# sized_ends LIMIT PATH...: the same, with the offset of the first byte on a line before it.
sized_ends() {
    limit=$1
    shift
    for path; do
        size=$(wc -c "$path") || continue
        size=${size%% *}
        start=$((size > limit ? size - limit : 0))
        printf '\n==> %s <==\n%s\n' "$path" "$start"
        tail -c "+$((start + 1))" "$path" 2>/dev/null | head -c "$limit"
    done
}

names() {
    find "$1/" -mindepth 1 -maxdepth 1 ! -name '.*' -print0
}

# create CONTENT PATH...: a link appears with its content, and is atomic on NFS too.
create() {
    content=$1
    shift
    for path; do
        draft=${path%/*}/.draft.$$
        [ -d "${path%/*}" ] || { ls -d "${path%/*}/." >/dev/null; continue; }
        printf %b "$content" >"$draft" && ln -T "$draft" "$path"
        rm -f "$draft"
        echo # a sign of life
    done
}

delete() {
    printf '%s\0' "$@" | xargs -0 rm -rf
}
