#!/usr/bin/env bash
# Stage 1: each front end's features for every set. The papers' are MFCC, normalised, with SDC, of voiced frames only.
source "$(dirname "$0")/../../utils/stage.sh"
source "$(dirname "$0")/external.sh"
from_run sets pool_sets dev_sets audible_systems vad features_opts input_features sdc_augment max_bad_share
from_run front_end_users waveforms need_cepstra device
data=$exp/data

# compute_sets NAME SOURCE DIRECTORY AUGMENTATIONS OPTION...
compute_sets() {
  local name=features/$1 source=$2 feats=$3 augment=$4
  local set out to_augment=$data/train_all/to_augment pool=() dev=()
  shift 4
  for set in "${sets[@]}"; do
    out=$feats/$set
    step "$name/$set" --split "$data/$set/utterances" compute_features.py --vad="$vad" "$@" \
      --utt2num-frames="$out/utt2num_frames.JOB" --skipped="$out/skipped.JOB" \
      "$data/$set/$source" "ark,scp:$out/feats.JOB.ark,$out/feats.JOB.scp" &
  done
  if [[ -n $augment ]]; then
    out=$feats/augmented
    step "$name/augmented" --split "$to_augment" compute_features.py --vad="$vad" "$@" --augment="$augment" \
      --utterances="$to_augment" --utt2num-frames="$out/utt2num_frames.JOB" --skipped="$out/skipped.JOB" \
      "$data/train/$source" "ark,scp:$out/feats.JOB.ark,$out/feats.JOB.scp" &
  fi
  wait

  # These sets are all that the unsupervised models learn from.
  for set in "${pool_sets[@]}" ${augment:+augmented}; do pool+=("$feats/$set/feats.scp"); done
  for set in "${dev_sets[@]}"; do dev+=("$feats/$set/feats.scp"); done
  step "$name/train_all" merge_tables.py "$feats/train_all/feats.scp" "${pool[@]}"
  if ((${#dev[@]})); then step "$name/dev_all" merge_tables.py "$feats/dev_all/feats.scp" "${dev[@]}"; fi
}

# The voiced frames tell all systems which utterances have speech, and how much. Counting them needs no MFCCs.
if ((${#audible_systems[@]})); then
  if $need_cepstra; then through=all; else through=voiced; fi
  compute_sets sdc audio "$exp/features" "$sdc_augment" "${features_opts[@]}" --input-features="$input_features" \
    --through="$through"
  frames=()
  for set in "${sets[@]}"; do
    if [[ $set == train ]]; then utt2lang=$data/train/utt2lang; else utt2lang=; fi
    if [[ $set != test_sets/* ]]; then frames+=("$exp/features/$set/utt2num_frames"); fi
    step "features/check/$set" check_features.py --max-bad-share="$max_bad_share" --utt2lang="$utt2lang" \
      "$data/$set/audio" "$exp/features/$set" "$exp/skipped/$set"
  done
  step features/backend_train merge_tables.py "$exp/features/backend_train/utt2num_frames" "${frames[@]}"
fi

# Phone decoders and encoders: one system that uses each says how to make it.
for system in "${front_end_users[@]}"; do
  from_system "$system" front_end front_end_step features augment
  step "front_ends/$front_end" "${front_end_step[@]}"
  compute_sets "$front_end" "$waveforms" "$features" "$augment" --device="$device" \
    --front-end="$exp/models/front_ends/$front_end.h5"
done

count_external_phones
