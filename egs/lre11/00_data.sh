#!/usr/bin/env bash
# Stage 0: check the data, and write clean tables of it under data/. It always runs, and rewrites only what differs.
source "$(dirname "$0")/../../utils/stage.sh"
from_run data_opts need_audio need_branches need_own_ids need_waveforms demo changes

if [[ -n $demo ]]; then
  even_in_dry_run echo "No data was named, so this is the synthetic demo corpus."
  cd "$demo" # where the paths in its wav.scp start
fi
even_in_dry_run prepare_data.py "${data_opts[@]}" --need-audio="$need_audio" --need-branches="$need_branches" \
  --need-own-ids="$need_own_ids" --need-waveforms="$need_waveforms" --dry-run="$dry_run" --changes="$changes" "$exp/data"
