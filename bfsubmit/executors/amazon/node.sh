#!/bin/sh
# Runs one task on a node that shares no disk with the submitter: it fetches the task, takes
# its claim in S3, runs the wrapper, and sends back the logs and then the exit record.
# This file only defines functions. It follows s3.sh, whose variables it sets and reads.
# shellcheck disable=SC2034,SC2154

be_patient() {
    s3_until=$(($(date +%s) + patience))
}

claim() {
    echo "node=$(uname -n) started=$(date +%s) copy=$(cat /proc/sys/kernel/random/uuid)" >claim || return
    # If a reply gets lost, the repeated request is refused because of our own claim.
    s3_put "$task/claim" claim -H 'If-None-Match: *' ||
        { s3 "$task/claim" -o holder && [ "$(cat holder)" = "$(cat claim)" ]; } || return
    # The claim is also free after the submission has been withdrawn and deleted.
    s3 "$task/task.tar" -I -o /dev/null
}

# A marker only says where to look, so it is tried once.
mark() {
    s3_until=0
    s3_put "markers/$name.$index.$1" claim
}

log_size() {
    if [ -f "$task/$1" ]; then wc -c <"$task/$1"; else echo 0; fi
}

# send_end STREAM BYTES: whoever follows the log needs to know where the part begins.
send_end() {
    skipped=$(($(log_size "$1") - $2))
    [ "$skipped" -gt 0 ] || skipped=0
    tail -c "+$((skipped + 1))" "$task/$1" | head -c "$2" >part &&
        s3_put "$task/$1" part -H "x-amz-meta-skipped: $skipped"
}

# The node may go without warning, and people want to see how a job is doing.
send_logs_meanwhile() {
    # A trap waits for the running request, so no old log can overtake the final one.
    trap exit TERM
    sent='0 0'
    while kill -s 0 "$job" 2>/dev/null; do
        sleep "$1" &
        wait $!
        sizes="$(log_size stdout) $(log_size stderr)"
        [ "$sizes" != "$sent" ] || continue
        sent=$sizes
        for stream in stdout stderr; do
            [ "$(log_size $stream)" -eq 0 ] || send_end $stream 1048576 || sent=''
        done
    done
}

send_logs() {
    for stream in stderr stdout; do
        size=$(log_size $stream)
        if [ "$size" -gt 1073741824 ]; then
            send_end $stream 67108864
        elif [ "$size" -gt 0 ]; then
            # Without a copy, because the job may have filled the disk.
            s3_put "$task/$stream" "$task/$stream"
        fi
    done
}

# run_task URL REGION FOLDER PATIENCE LOG_INTERVAL NAME INDEX ID
# Returns 0 or 1 as the wrapper does, 2 if the job did not start, and 3 if S3 has no record.
run_task() {
    s3_url=$1 s3_region=$2 patience=$4 name=$6 index=$7 task=$6/$7
    trap 'exit 2' HUP INT TERM
    mkdir -p "$3" && folder=$(mktemp -d "$3/XXXXXX") && cd "$folder" && mkdir "$name" || return 2
    for tool in curl setsid tar; do
        command -v $tool >/dev/null || { echo "bfsubmit: the node has no $tool" >&2 && return 2; }
    done
    be_patient
    s3 "$task/task.tar" -o task.tar && tar -xmf task.tar -C "$name" && rm task.tar && claim || return 2
    mark start

    setsid /bin/sh "$PWD/$name/wrapper.sh" "$index" "$8" </dev/null &
    job=$!
    trap 'kill -s TERM -- "-$job" 2>/dev/null' HUP INT TERM
    send_logs_meanwhile "$5" &
    sender=$!
    # A signal ends a wait early.
    while kill -s 0 "$job" 2>/dev/null; do wait "$job"; done
    kill "$sender" 2>/dev/null
    wait "$sender"

    # The record goes last: whoever sees it may end the node. A lost log does not hold it back.
    be_patient
    send_logs
    be_patient
    [ -s "$task/exit" ] && s3_put "$task/exit" "$task/exit" || return 3
    mark end
    grep -q '^exit=0 stopped= ' "$task/exit"
}
