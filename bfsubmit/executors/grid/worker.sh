#!/bin/sh
# Runs on a grid worker. It unpacks the task from the input sandbox, runs it in the wrapper, and
# leaves the record and the end of the logs for the output sandbox. Once there is a record it
# exits with 0, so a job that the grid calls failed is one that the grid itself has ended.

touch claim exit
mkdir bfsubmit && tar -xzf task.tar.gz -C bfsubmit || exit 1
for folder in "$PWD"/bfsubmit/*; do
    setsid /bin/sh "$folder/tether.sh" "$folder" 1 "${GRID_GLOBAL_JOBID:-${JOBID:-$$}}" $$

    # Grids cut or drop an output sandbox of more than about 10 MB.
    [ ! -f "$folder/1/stdout" ] || tail -c 4194304 "$folder/1/stdout"
    [ ! -f "$folder/1/stderr" ] || tail -c 4194304 "$folder/1/stderr" >&2
    cp "$folder/1/claim" . && cp "$folder/1/exit" . || exit 1
done
