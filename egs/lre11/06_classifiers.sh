#!/usr/bin/env bash
# Stage 6: each system's classifier, and its scores. LBV's has two groups of SVMs: all-language and within-branch.
source "$(dirname "$0")/../../utils/stage.sh"
source "$(dirname "$0")/external.sh"
from_run systems scored_sets dev_sets lang2branch

# Train on the training and background vectors, with cross-validated scores for them, and score the other sets.
train_and_score() {
  local models=$exp/models/$system vectors=$exp/vectors/$system scores=$exp/classifiers/$system extra_opts=()
  from_system "$system" classifier classifier_opts need_branches
  if [[ $form != vectors ]]; then extra_opts+=(--extractor="$models/extractor.h5"); fi
  if $need_branches; then extra_opts+=(--branch-map="$lang2branch"); fi
  # Development speakers who are also in training are cross-validated with it, and the merge below prefers those scores.
  local shared=$exp/data/backend_train/shared
  if [[ -s $shared ]]; then extra_opts+=(--dev-vectors="scp:$vectors/dev_all/vectors.scp" --dev-utt2spk="$shared"); fi

  step "classifiers/$system" --heavy train_classifier.py --classifier="$classifier" "${classifier_opts[@]}" \
    "${extra_opts[@]}" --utt2spk="$exp/data/train_all/utt2spk" --held-out="$scores/train_all" \
    "scp:$vectors/train_all/vectors.scp" "$exp/data/train_all/utt2class" "$models/classifier.h5"
  for set in "${scored_sets[@]}"; do
    step "classifiers/$system/$set" apply_classifier.py \
      "$models/classifier.h5" "scp:$vectors/$set/vectors.scp" "$scores/$set"
  done

  # The backends learn from --dev or, for a target that has none, from the training data's cross-validated scores.
  step "classifiers/$system/backend_train" merge_scores.py "$scores/backend_train" \
    "$scores/train_all" ${dev_sets:+"$scores/dev_all"}
}

for system in "${systems[@]}"; do
  from_system "$system" form
  if [[ $form == scores ]]; then import_scores "$system"; else train_and_score; fi &
done
wait
