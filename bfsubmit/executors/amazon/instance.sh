#!/bin/sh
# The user data of an instance, after node.sh. An instance that powers off is terminated.

# main MINUTES TASK...
main() {
    trap 'shutdown -h now || poweroff -f' EXIT
    # No job runs without this deadline, which holds even if this script is killed.
    shutdown -h "+$1" || exit
    shift
    # A reboot forgets the deadline, and user data runs only once.
    on_boot=/var/lib/cloud/scripts/per-boot
    mkdir -p $on_boot && printf '#!/bin/sh\nshutdown -h now\n' >$on_boot/bfsubmit && chmod +x $on_boot/bfsubmit
    export HOME="${HOME:-/root}"
    run_task "$@" 1 "$(cat /var/lib/cloud/data/instance-id)"
}
