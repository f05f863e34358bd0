#!/usr/bin/env bash
# Stage 3: Baum-Welch statistics (eq. 7 and 8) to train the spaces on: under the UBM, and under each utterance's own
# branch GMM. Those under the other branches would fill the disk, so stage 5 forms them as it goes.
source "$(dirname "$0")/../../utils/stage.sh"
from_run gmm_features utt2branch extractor
feats=$gmm_features/train_all/feats.scp stats=$exp/stats

if uses tv lbv && [[ -z $extractor ]]; then
  step stats/ubm --split "$feats" compute_stats.py \
    "$exp/models/ubm.h5" "scp:$feats" "ark,scp:$stats/ubm/stats.JOB.ark,$stats/ubm/stats.JOB.scp" &
fi
if uses lbv; then
  step stats/branches --split "$feats" compute_stats.py --utt2branch="$utt2branch" \
    "$exp/models/lbv/gmms.h5" "scp:$feats" "ark,scp:$stats/branches/stats.JOB.ark,$stats/branches/stats.JOB.scp" &
fi
wait
