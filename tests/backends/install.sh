#!/bin/bash
# Installs every back end and tool that `tox -e backends` needs (Debian 12, as root).
set -euo pipefail

[ "$(id -u)" = 0 ] || { echo "The real back ends need root. Plain tox does not." >&2; exit 1; }
export DEBIAN_FRONTEND=noninteractive

# Keep the packages from starting system services.
if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
fi

# The system-wide cell that Grid Engine's package would create is not needed.
echo 'gridengine-common shared/gridengineconfig boolean false' | debconf-set-selections

packages=(
    gridengine-master gridengine-exec gridengine-client gridengine-drmaa1.0
    slurmctld slurmd slurm-client slurmdbd munge mariadb-server-core mariadb-client-core
    environment-modules
    openssh-server openssh-client tcsh
    nordugrid-arc-arex nordugrid-arc-client nordugrid-arc-plugins-needed
    nordugrid-arc-plugins-arcrest voms-clients globus-proxy-utils
    gfal2-util-scripts gfal2-plugin-file
    bubblewrap chromium chromium-driver nginx-light
    curl gcc git libc6-dev openssl procps time
)
apt-get -o DPkg::Lock::Timeout=300 -qq update
apt-get -o DPkg::Lock::Timeout=300 -qq install -y --no-install-recommends "${packages[@]}"
