#!/bin/sh
# Runs a wrapper in a session of its own, which must not outlive whoever started it:
#
#   setsid sh tether.sh FOLDER INDEX ID PARENT_PID
#
# A scheduler kills a job's process group, and so misses this one. The task is therefore ended
# when its parent or its wrapper has died, or when the file "stop" appears in its folder.

tied() {
    read -r stat <"/proc/$$/stat" || return
    case ${stat##*) } in
        [!Z]" $1 "*) return 0 ;;
        *) return 1 ;;
    esac
}

{
    sleep 1
    while tied "$4" && [ ! -e "$1/$2/stop" ]; do sleep 1; done
    kill -s TERM -- -$$
} </dev/null >/dev/null 2>&1 &
exec /bin/sh "$1/wrapper.sh" "$2" "$3"
