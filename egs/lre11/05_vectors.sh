#!/usr/bin/env bash
# Stage 5: one vector for each utterance and system: i-vectors, or the joined branch factors (eq. 5 and 6).
source "$(dirname "$0")/../../utils/stage.sh"
source "$(dirname "$0")/external.sh"
from_run systems scored_sets

for system in "${systems[@]}"; do
  from_system "$system" form features
  if [[ $form == vectors ]]; then import_vectors "$system" & fi
  if [[ $form == vectors || $form == scores ]]; then continue; fi
  for set in train_all "${scored_sets[@]}"; do
    feats=$features/$set/feats.scp vectors=$exp/vectors/$system/$set/vectors
    step "vectors/$system/$set" --split "$feats" extract_vectors.py \
      "$exp/models/$system/extractor.h5" "scp:$feats" "ark,scp:$vectors.JOB.ark,$vectors.JOB.scp" &
  done
done
wait
