#!/usr/bin/env bash
# Stage 8: calibrate each system and fuse them all; write the test sets' scores, and the whole model.
source "$(dirname "$0")/../../utils/stage.sh"
from_run systems audible_systems dev_sets test_sets utt2target lang2target lang2branch vad
from_run features_opts makes_model demo plain_backend
fusion=$exp/models/fusion.h5
frames=${audible_systems:+$exp/features/backend_train/utt2num_frames} # external systems alone have none

if $plain_backend; then fusion_input=fitted; else fusion_input=backend_train; fi
scores=()
for system in "${systems[@]}"; do scores+=("$exp/backends/$system/$fusion_input"); done
step fusion train_fusion.py --systems="${systems[*]}" --utt2spk="$exp/data/backend_train/utt2spk" \
  --plain-backend="$plain_backend" --utt2num-frames="$frames" "$utt2target" "$fusion" "${scores[@]}"

for set in "${test_sets[@]}"; do
  for output in "${systems[@]}" fused; do
    if [[ $output == fused ]]; then used=("${systems[@]}"); else used=("$output"); fi
    scores=()
    for system in "${used[@]}"; do scores+=("$exp/backends/$system/$set"); done
    step "scores/$output/${set#test_sets/}" apply_fusion.py --systems="${used[*]}" \
      --utt2num-frames="${frames:+$exp/features/$set/utt2num_frames}" \
      "$fusion" "$exp/data/$set/utterances" "$exp/scores/$output/${set#test_sets/}" "${scores[@]}" &
  done
done
wait

if $makes_model; then
  parts=() front_ends=()
  for system in "${audible_systems[@]}"; do
    from_system "$system" classifier front_end
    step "examples/$system" sample_examples.py --classifier="$classifier" \
      --utt2lang="$exp/data/backend_train/utt2lang" \
      "$exp"/data/{train/utt2target,train_all/utt2spk} "$utt2target" "$exp/data/backend_train/utt2spk" "$frames" \
      "$exp/classifiers/$system/backend_train" "$exp/models/$system/examples.h5" \
      "scp:$exp/vectors/$system/train_all/vectors.scp" ${dev_sets:+"scp:$exp/vectors/$system/dev_all/vectors.scp"} &
    parts+=("$exp/models/$system") front_ends+=("$front_end")
    if [[ $front_end != sdc ]]; then parts+=("$exp/models/front_ends/$front_end.h5"); fi
  done
  wait
  step model pack_model.py --vad="$vad" "${features_opts[@]}" --front-ends="${front_ends[*]}" \
    ${demo:+--synthetic=true} --branch-map="$lang2branch" --target-map="$lang2target" \
    "$fusion" "$exp/model.h5" "${parts[@]}"
fi
