#!/bin/sh
# Runs task INDEX of the submission in whose folder this file lies, at most once:
#
#   sh wrapper.sh INDEX [ID]
#
# ID is the back end's name for the job. The exit status is only ever 0 or 1, because
# Grid Engine reruns a job that exits 99 and holds one that exits 100.

# task.sh sets these, and defines payload().
bf_stdout='' bf_stderr='' bf_seconds='' bf_login='' bf_contained=''
bf_stopped=''

# The rename makes the record appear whole. On a full disk, the result is worth an hour's wait.
record() {
    bf_line="exit=$1 stopped=$bf_stopped ended=$(date +%s)" bf_tries=0
    until echo "$bf_line" >"$bf_task/exit.$2" && mv -f "$bf_task/exit.$2" "$bf_task/exit"; do
        [ -z "$bf_stopped" ] && [ -d "$bf_task" ] && [ $((bf_tries += 1)) -le 1800 ] || return 1
        sleep 2
    done
    mark end
}

# A marker only says where to look, so the job does not depend on it.
mark() {
    { true >"$bf_task/../../markers/$bf_name.$bf_index.$1"; } 2>/dev/null || true
}

# Where no scheduler does it: enforce the time limit, and leave no process of the group behind.
guard() {
    trap 'sweep signal' TERM
    exec >/dev/null
    # Someone who kills the sleep does not mean to kill the job.
    until sleep "${bf_seconds:-2147483647}" & wait $!; do :; done
    trap '' TERM
    kill -s ALRM $$
    kill -s TERM -- -$$
    sweep time
}

sweep() {
    trap '' TERM
    bf_stopped=$1
    sleep 3
    [ -e "$bf_task/exit" ] || record 137 guard
    kill -s KILL -- -$$
}

# Points the task's log $1 at the path $2, so that it is always found in the same place.
redirect() {
    [ -n "$2" ] || return 0
    case $2 in /*) bf_path=$2 ;; *) bf_path=$PWD/$2 ;; esac
    [ ! -d "$bf_path" ] || bf_path=$bf_path/$bf_name.$bf_index.$1
    mkdir -p "${bf_path%/*}/" && true >>"$bf_path" && ln -sf "$bf_path" "$bf_task/$1"
}

run() {
    # shellcheck source=/dev/null
    . "$bf_task/task.sh" || return
    enter && redirect stdout "$bf_stdout" && redirect stderr "$bf_stderr" || return
    # A shell that has just forked can drop a signal, so wait until the guard closes its output.
    [ -z "$bf_contained" ] || : "$(guard </dev/null 2>/dev/null &)"
    [ -z "$bf_stopped" ] || return 143
    if [ -n "$bf_login" ]; then
        # shellcheck disable=SC2016
        bash -l -c 'bf_task=$1; . "$1/task.sh" && enter && payload' bash "$bf_task"
    else
        (payload)
    fi </dev/null >>"$bf_task/stdout" 2>>"$bf_task/stderr"
}

bf_index=$1
bf_id=${2:-$$}
cd "${0%/*}/$bf_index" || exit 1
bf_task=$PWD
bf_name=${bf_task%/*}
bf_name=${bf_name##*/}
bf_node=$(uname -n)

trap 'bf_stopped=${bf_stopped:-signal}' HUP INT TERM USR2 XCPU
trap 'bf_stopped=time' ALRM
# Grid Engine announces a suspension with USR1, so it proves nothing about the job's end.
trap : USR1

# With noclobber the file is created exclusively. A copy that loses writes nothing.
(set -C && echo "node=$bf_node id=$bf_id started=$(date +%s)" >claim) 2>/dev/null || exit 1
mark start

run 2>>"$bf_task/stderr"
bf_status=$?
record "$bf_status" wrapper || bf_status=1
if [ -n "$bf_contained" ]; then
    trap '' TERM
    kill -s TERM -- -$$ 2>/dev/null
fi
[ "$bf_status$bf_stopped" = 0 ] || exit 1
