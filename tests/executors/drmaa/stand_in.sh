#!/bin/bash
# Takes one job of stand_in.c through its life:  stand_in.sh SYSTEM JOB_FOLDER [INDEX]
#
# No job starts while HOME/drained exists, and GridWay's results stay behind while HOME/no-way-back
# does. It gives up once the job's folder is gone.
# shellcheck disable=SC2015,SC2016
system=$1 job=${2%/} index=${3:-}
home=${job%/jobs/*} id=${job##*/}
exec >>"$job/log" 2>&1

attribute() {
    local value
    value=$(cat "$job/$1" 2>/dev/null)
    echo "${value//'${PARAM}'/$index}"
}
state() { echo $(($1)) >"$job/state.new" && mv "$job/state.new" "$job/state"; }
finish() { echo "$2" >"$job/status" && state "$1"; exit; }
stopped() { [ -e "$job/terminated" ] || [ ! -d "$job" ]; }

wd=$(attribute drmaa_wd)
until [ "$(attribute drmaa_js_state)" != drmaa_hold ] || [ -e "$job/released" ]; do
    stopped && finish 0x40 256
    sleep 0.1
done
state 0x10
while [ -e "$home/drained" ] || [[ $(attribute REQUIREMENTS) == *nowhere* ]]; do
    stopped && finish 0x40 256
    sleep 0.1
done
state 0x20

command=$(attribute drmaa_remote_command)
mapfile -t arguments < <(attribute drmaa_v_argv)
case $system in
GridWay)
    mkdir "$job/remote" && cd "$job/remote" && cp "$wd/$command" . || finish 0x40 258
    while read -r source destination; do
        cp "$wd/$source" "$destination" || finish 0x40 258
    done < <(attribute INPUT_FILES)
    export GW_JOB_ID=$id GW_PARAM=$index
    # The host does not see the submitter's folders, and arguments are split at spaces.
    # shellcheck disable=SC2048,SC2086
    setsid bwrap --dev-bind / / --tmpfs "${wd%/*}" "./$command" ${arguments[*]} &
    ;;
SLURM*)
    cd "$wd" || exit
    export SLURM_JOB_ID=${id%_*}
    [ -z "$index" ] || export SLURM_ARRAY_JOB_ID=${id%_*} SLURM_ARRAY_TASK_ID=$index
    setsid bash -c "$command$(printf " '%s'" "${arguments[@]}")" &
    ;;
*)
    cd "$wd" || exit
    setsid "$command" "${arguments[@]}" &
    ;;
esac
group=$!
while kill -0 $group 2>/dev/null; do
    stopped && kill -s KILL -- -$group
    sleep 0.1
done
wait $group
status=$?

if [ "$system" = GridWay ]; then
    stopped && finish 0x40 257
    while read -r source destination; do
        [ ! -e "$home/no-way-back" ] && cp "$source" "$wd/$destination" || finish 0x40 258
    done < <(attribute OUTPUT_FILES)
fi
finish 0x30 $status
