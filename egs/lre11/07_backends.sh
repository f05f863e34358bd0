#!/usr/bin/env bash
# Stage 7: each system's backend, which turns detector scores into log-likelihoods of the target languages.
source "$(dirname "$0")/../../utils/stage.sh"
from_run systems test_sets filter_share filter_opts plain_backend lang2target utt2target seed
development=$exp/data/backend_train

if [[ $filter_share != 0.0 ]]; then
  scores=()
  for system in "${systems[@]}"; do scores+=("$exp/classifiers/$system/backend_train"); done
  step backends/filter filter_development.py "${filter_opts[@]}" --plain-backend="$plain_backend" \
    --target-map="$lang2target" "$development/utt2target" "$development/utt2spk" "$utt2target" "${scores[@]}"
fi

for system in "${systems[@]}"; do
  (
    from_system "$system" backend_opts
    backend=$exp/models/$system/backend.h5 out=$exp/backends/$system
    step "backends/$system" train_backend.py --seed="$seed" "${backend_opts[@]}" --target-map="$lang2target" \
      "$exp/classifiers/$system/backend_train" "$utt2target" "$development/utt2spk" \
      "$backend" "$out/choice.txt" "$out/backend_train"
    for set in "${test_sets[@]}"; do
      step "backends/$system/$set" apply_backend.py "$backend" "$exp/classifiers/$system/$set" "$out/$set"
    done
    if $plain_backend; then # the papers train the fusion on these, not on cross-validated scores
      step "backends/$system/fitted" apply_backend.py "$backend" "$exp/classifiers/$system/backend_train" "$out/fitted"
    fi
  ) &
done
wait
