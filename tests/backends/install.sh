#!/bin/bash
# Installs every back end and tool that `tox -e backends` needs (Debian 12, as root).
set -euo pipefail
cd "$(dirname "$0")"

[ "$(id -u)" = 0 ] || { echo "The real back ends need root. Plain tox does not." >&2; exit 1; }
export DEBIAN_FRONTEND=noninteractive

# Keep the packages from starting system services.
if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
fi

apt-get -o DPkg::Lock::Timeout=300 -qq update
apt-get -o DPkg::Lock::Timeout=300 -qq install -y --no-install-recommends \
    bubblewrap chromium chromium-driver curl git nginx-light procps
for backend in gridengine slurm sshd arc; do
    bash "$backend.sh" install
done
