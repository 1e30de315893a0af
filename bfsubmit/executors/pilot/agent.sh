#!/bin/sh
# A pilot agent: runs its crew's tasks, one at a time and oldest first.
#
#   sh agent.sh CREW IDLE LIFETIME
#
# It leaves after IDLE seconds without work, and takes no task after LIFETIME seconds. It runs in
# WORK_DIR/NAME/INDEX/work. The wrapper's claim decides which agent gets a task.

here=$PWD
own=${here%/*}
root=${own%/*/*}
id=${own#"$root"/}

clock() {
    read -r now _ </proc/uptime || exit 1
    now=${now%.*}
}

# Written before the task is claimed, so that a claimed task which no live agent names has none.
announce() {
    echo "$1" >"$own/current" || exit 1
}

# Only a hint, which costs no process: without it, agents in step all start the same task's wrapper.
pick() {
    set -C
    { true >"$1/picked"; } 2>/dev/null
    set +C -- $?
    return "$1"
}

command -v setsid >/dev/null || { echo "There is no setsid on the PATH." >&2; exit 1; }
announce ''
clock
born=$now busy=$now passed=''
while [ $((now - busy)) -le "$2" ]; do
    # Whoever picked a task that is still unclaimed on the next round may have died.
    insist=$passed passed=''
    for ticket in "$root/pilot/tasks/$1".*; do
        [ -e "$ticket" ] || continue
        # CREW.TIME.NAME.SIZE
        name=${ticket##*/}
        name=${name#*.*.}
        size=${name#*.}
        name=${name%%.*}
        index=0 open=''
        while [ $((index += 1)) -le "$size" ]; do
            task=$root/$name/$index
            if [ -e "$task/claim" ] || [ ! -d "$task" ]; then continue; fi
            if ! pick "$task" && [ -z "$insist" ]; then
                open=yes passed=yes
                continue
            fi
            announce "$name/$index"
            setsid /bin/sh "$here/tether.sh" "$root/$name" "$index" "$id" $$ </dev/null
            announce ''
            clock
            if [ -e "$task/claim" ]; then busy=$now; else open=yes; fi
            [ $((now - born)) -lt "$3" ] || exit 0
        done
        [ -n "$open" ] || rm -f "$ticket"
    done
    sleep 0.2
    clock
    [ $((now - born)) -lt "$3" ] || exit 0
done
