#!/bin/sh
# Runs the sbatch command in its arguments, and passes on its output and exit status.
# At the cluster's MaxJobCount, sbatch does not refuse but sleeps and retries for two minutes,
# in which no other job would be watched. So it is ended as soon as it says so.
{
    sh -c 'echo "$$"; exec "$@" 2>&1' sh "$@"
    printf '\nsbatch status %s\n' "$?"
} 2>/dev/null | {
    read -r pid
    while IFS= read -r line; do
        case $line in
        'sbatch status '*) exit "${line##* }" ;;
        sbatch:*retrying) kill "$pid" ;;
        esac
        printf '%s\n' "$line"
    done
    exit 137
}
