#!/usr/bin/env bash
# Run a command beside a real one-node Slurm. The daemons live in private namespaces: they listen on a loopback of
# their own, and die with the command. Needs root.
#
# usage: tests/recipe/engine/with_slurm.sh COMMAND...
set -euo pipefail

if (($$ != 1)); then exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"; fi

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # names do not resolve with 127.0.0.1 alone
state=$(mktemp -d /tmp/slurm.XXXXXX) # short, for the socket's sake
trap 'rm -rf "$state"' EXIT
mkdir "$state/state" "$state/spool"

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.sock
StateSaveLocation=$state/state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/ctld.pid
SlurmdPidFile=$state/d.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
MaxArraySize=4
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=test Nodes=ALL Default=YES State=UP
CONF

await() {
  for _ in {1..600}; do
    if "$@"; then return; fi
    sleep 0.1
  done
  cat "$state/daemons.log" >&2
  return 1
}
is_idle() { [[ $(sinfo -h -o %t 2>/dev/null) == idle ]]; }

mungekey --create --keyfile="$state/munge.key"
munged -F -f --key-file="$state/munge.key" --socket="$state/munge.sock" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" >>"$state/daemons.log" 2>&1 &
await test -S "$state/munge.sock"
slurmctld -D >>"$state/daemons.log" 2>&1 &
slurmd -D -N localhost >>"$state/daemons.log" 2>&1 &
await is_idle

"$@"
