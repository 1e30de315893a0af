#!/bin/sh
# Starts, lists and ends wrappers that run detached, each as the leader of a process group.
# A process is recognised by its command line, never by a stored pid, which may be reused.

# start WRAPPER COUNT: prints one line a task.
start() {
    command -v setsid >/dev/null || { echo "there is no setsid on the PATH" >&2; exit 1; }
    index=1
    while [ "$index" -le "$2" ]; do
        # Unlike "&", -f leaves SIGINT and SIGQUIT as they are.
        setsid -f /bin/sh "$1" "$index" </dev/null >/dev/null 2>&1 || exit 2
        index=$((index + 1))
    done
    echo started
}

# A search that broke off must not pass for one that found nothing.
wrappers() {
    printf '%s\n' /proc/[0-9]*/cmdline |
        xargs grep -saH '^/bin/sh./.*/wrapper\.sh.[0-9][0-9]*.$' /dev/null
    # 123: grep found nothing, or a process ended meanwhile.
    case $? in 0 | 123) echo searched ;; esac
}

# list: prints "task PID GROUP NAME/INDEX" for each process of each wrapper, then "listed".
list() {
    [ -r /proc/self/stat ] || { echo "there is no /proc" >&2; exit 1; }
    wrappers | tr '\0' ' ' |
        while IFS= read -r line; do
            [ "$line" != searched ] || { echo listed; continue; }
            pid=${line#/proc/}
            pid=${pid%%/*}
            { read -r stat <"/proc/$pid/stat"; } 2>/dev/null || continue
            stat=${stat##*) ? }
            stat=${stat#* }
            folder=${line%/wrapper.sh *}
            index=${line##*/wrapper.sh }
            echo "task $pid ${stat%% *} ${folder##*/}/${index% }"
        done
}

# stop NAME/INDEX...: the wrapper's guard follows up with KILL.
stop() {
    list | while read -r _ _ group task; do
        [ -n "$task" ] || continue
        case " $* " in *" $task "*) kill -s TERM -- "-$group" 2>/dev/null ;; esac
    done
    return 0
}

LC_ALL=C
"$@"
