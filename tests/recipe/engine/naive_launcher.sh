#!/usr/bin/env bash
# As careless as a launcher in Kaldi's convention may be: it takes no options, quotes nothing, replaces every JOB,
# drops the environment, and leaves its jobs running, as if on other machines, when it is killed.
range=${1#JOB=} log=$2 command=${*:3} pids=() status=0
set -m
for job in $(seq "${range%:*}" "${range#*:}"); do
  env -i PATH=/usr/bin:/bin TOY_CONTROL="$TOY_CONTROL" \
    bash -c "${command//JOB/$job} >${log//JOB/$job} 2>&1" >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&- &
  pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || status=1; done
exit $status
