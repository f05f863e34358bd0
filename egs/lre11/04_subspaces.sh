#!/usr/bin/env bash
# Stage 4: each system's extractor: the total variability space (eq. 3), one space for each branch (eq. 4), and so on.
source "$(dirname "$0")/../../utils/stage.sh"
from_run systems subspace_opts branch_space_opts spread_opts utt2branch ubm extractor tv_passes seed
models=$exp/models

if uses tv lbv && [[ -n $extractor ]]; then # trained elsewhere
  step extractors/tv import_extractor.py --ubm="$ubm" "$extractor" "$models/tv/extractor.h5"
elif uses tv lbv; then
  step extractors/tv train_tv.py --seed="$seed" "${subspace_opts[@]}" "${spread_opts[@]}" \
    "$models/ubm.h5" "scp:$exp/stats/ubm/stats.scp" "$models/tv/extractor.h5"
fi
if uses lbv; then
  step extractors/lbv train_branch_spaces.py --tv-passes="$tv_passes" "${branch_space_opts[@]}" "${spread_opts[@]}" \
    --seed="$seed" "$models/lbv/gmms.h5" "$models/tv/extractor.h5" "scp:$exp/stats/branches/stats.scp" \
    "$utt2branch" "$models/lbv/extractor.h5"
fi

# Any other system's entry names the step that makes its extractor.
for system in "${systems[@]}"; do
  from_system "$system" extractor_step
  if ((${#extractor_step[@]})); then step "extractors/$system" "${extractor_step[@]}" & fi
done
wait
