# shellcheck shell=bash
# How the user's own phones, vectors and scores enter stages 1, 5 and 6.

# The training and background sets that they must cover: those that a classifier or a backend learns from.
from_run pool_sets background_anchors
required_sets=()
for set in "${pool_sets[@]}"; do
  if [[ $set == train || -s $exp/data/$set/developing ]] || $background_anchors; then required_sets+=("$set"); fi
done

# Set $source to where a system's input for one set is: find_source SYSTEM SET
find_source() {
  local index
  from_run sets
  from_system "$1" sources
  for index in "${!sets[@]}"; do if [[ ${sets[index]} == "$2" ]]; then source=${sources[index]}; fi; done
}

# Join the tables of single sets: merge_sets DIRECTORY TABLE
merge_sets() {
  local set pool=() dev=()
  from_run dev_sets
  for set in "${required_sets[@]}"; do pool+=("$exp/$1/$set/$2"); done
  for set in "${dev_sets[@]}"; do dev+=("$exp/$1/$set/$2"); done
  step "$1/train_all" merge_tables.py "$exp/$1/train_all/$2" "${pool[@]}"
  if ((${#dev[@]})); then step "$1/dev_all" merge_tables.py "$exp/$1/dev_all/$2" "${dev[@]}"; fi
}

count_external_phones() {
  from_run systems dev_sets test_sets phone_opts
  for system in "${systems[@]}"; do
    from_system "$system" form
    case $form in audio | vectors | scores) continue ;; esac
    for set in "${required_sets[@]}" "${dev_sets[@]}" "${test_sets[@]}"; do
      local utterances=$exp/data/$set/utterances out=$exp/features/$system/$set
      find_source "$system" "$set"
      step "features/$system/$set" --split "$utterances" count_ngrams.py "${phone_opts[@]}" --format="$form" \
        --utt2num-frames="$out/utt2num_frames.JOB" --skipped="$out/skipped.JOB" \
        "$source" "$utterances" "ark,scp:$out/feats.JOB.ark,$out/feats.JOB.scp" &
    done
    wait
    merge_sets "features/$system" feats.scp
  done
}

import_vectors() {
  from_run dev_sets test_sets
  for set in "${required_sets[@]}" "${dev_sets[@]}" "${test_sets[@]}"; do
    find_source "$1" "$set"
    step "vectors/$1/$set" import_vectors.py --allow-missing=true "$source" "$exp/data/$set/utterances" \
      "ark,scp:$exp/vectors/$1/$set/vectors.ark,$exp/vectors/$1/$set/vectors.scp"
  done
  merge_sets "vectors/$1" vectors.scp
}

import_scores() {
  local utterances development=()
  from_run sets
  for set in "${sets[@]}"; do
    utterances=$exp/data/$set/utterances
    if [[ $set != test_sets/* ]]; then
      utterances=$exp/data/$set/developing
      [[ -s $utterances || ! -e $utterances ]] || continue # the backends learn nothing from this set
      development+=("$exp/classifiers/$1/$set")
    fi
    find_source "$1" "$set"
    step "classifiers/$1/$set" import_scores.py --allow-missing=true "$source" "$utterances" "$exp/classifiers/$1/$set"
  done
  step "classifiers/$1/backend_train" merge_scores.py "$exp/classifiers/$1/backend_train" "${development[@]}"
}
