#!/usr/bin/env bash
# Install what tests/recipe/engine/with_slurm.sh needs, on Debian or Ubuntu, as root.
set -euo pipefail

if ! type slurmctld slurmd sbatch munged ip >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    slurmctld slurmd slurm-client munge iproute2
fi
