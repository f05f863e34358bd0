#!/usr/bin/env bash
# Stage 2: the UBM, by EM, and one GMM for each language branch, which starts from it.
source "$(dirname "$0")/../../utils/stage.sh"
from_run need_ubm need_branches gmm_features ubm_opts branch_gmm_opts spread_opts branch_map lang2branch utt2branch
from_run ubm extractor branch_start seed
data=$exp/data feats=$gmm_features/train_all/feats.scp

if [[ -n $ubm$extractor ]]; then # trained elsewhere
  step ubm import_ubm.py "${ubm:-$extractor}" "scp:$feats" "$exp/models/ubm.h5"
elif $need_ubm; then
  step ubm train_ubm.py --seed="$seed" "${ubm_opts[@]}" "${spread_opts[@]}" "scp:$feats" "$exp/models/ubm.h5"
fi

if $need_branches; then
  if [[ -z $branch_map ]]; then # complete the built-in map from the data
    step branches group_languages.py "$exp/models/ubm.h5" "scp:$feats" "$data/train/utt2lang" \
      "$data/train_all/utt2lang" "$data/train_all/utt2spk" "$data/lang2branch" "$lang2branch" "$utt2branch"
  fi
  step branch_gmms adapt_gmms.py --branch-start="$branch_start" "${branch_gmm_opts[@]}" "${spread_opts[@]}" \
    "$exp/models/ubm.h5" "scp:$feats" "$utt2branch" "$exp/models/lbv/gmms.h5"
fi
