#!/bin/sh
# Runs a task in GridWay's folder for the job, and lays its results out for the way back:
#
#   gridway.sh NAME INDEX

task=$PWD/$1/$2
tar -xf sandbox.tar --no-same-owner || exit 1

# The wrapper enforces the time limit, for which it leads a process group of its own.
setsid /bin/sh "$PWD/$1/wrapper.sh" "$2" "$GW_JOB_ID" &
wrapper=$!
# GridWay's kill does not reach that group, so this passes it on.
# shellcheck disable=SC2016
setsid /bin/sh -c 'while kill -0 "$1"; do sleep 1; done; kill -s TERM -- "-$2"' sh $$ $wrapper \
    >/dev/null 2>&1 &
relay=$!
wait $wrapper
status=$?
kill $relay

# One missing file would fail the whole transfer.
for name in stdout stderr claim exit; do
    cp "$task/$name" "bf.$name" || true >"bf.$name"
done
[ $status = 0 ] || exit 1
