#!/bin/sh
# The command of an AWS Batch container, after node.sh.

# main TASK...
main() {
    folder=''
    run_task "$@" $((${AWS_BATCH_JOB_ARRAY_INDEX:-0} + 1)) "$AWS_BATCH_JOB_ID"
    status=$?
    # The folder may be on a volume that outlives the container.
    [ -z "$folder" ] || rm -rf "$folder"
    exit $status
}
