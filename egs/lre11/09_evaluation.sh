#!/usr/bin/env bash
# Stage 9: metrics, plots, cross-validation, the backend study and the report. A test set's labels are used here alone.
source "$(dirname "$0")/../../utils/stage.sh"
from_run systems audible_systems pool_sets dev_sets test_sets evaluation_opts lang2branch
from_run demo makes_model input_features frames sdc_augment extractor seed
from_run backend_study plain_backend pair_duration
note=${demo:+The speech is synthetic: these figures say nothing about real speech.}

results=()
for set in "${test_sets[@]#test_sets/}"; do
  scores=() out=$exp/results/$set results+=("$exp/results/$set")
  for system in "${systems[@]}" fused; do scores+=("$exp/scores/$system/$set"); done
  step "evaluation/$set" evaluate.py "${evaluation_opts[@]}" --branch-map="$lang2branch" \
    --table="$out.txt" --details="$out" "$exp/data/test_sets/$set" "$out.json" "${scores[@]}" &
done

labelled=() parts=() held_out=$exp/cross_validation
for set in backend_train "${pool_sets[@]}" "${dev_sets[@]}"; do labelled+=("$exp/data/$set"); done
for system in "${systems[@]}"; do
  parts+=("$exp/classifiers/$system/backend_train" "$exp/models/$system/backend.h5")
  parts+=("$exp/backends/$system/backend_train")
done
if [[ -n $demo$extractor || $frames == neural ]]; then advise=false; else advise=true; fi
step cross_validation --in "${labelled[@]}" -- cross_validate.py "${evaluation_opts[@]}" --branch-map="$lang2branch" \
  --systems="${systems[*]}" --utt2num-frames="${audible_systems:+$exp/features/backend_train/utt2num_frames}" \
  --seed="$seed" --advise="$advise" ${test_sets:+--plots=false} "$exp/data" "$held_out" "${parts[@]}"
wait

studies=
if $backend_study; then
  if $plain_backend; then shrinkage=false; else shrinkage=true; fi
  for set in "${test_sets[@]}"; do
    name=${set#test_sets/} inputs=("$exp"/data/{lang2target,backend_train,"$set"})
    for system in "${systems[@]}"; do inputs+=("$exp/classifiers/$system"); done
    inputs+=("$exp"/features/{backend_train,"$set"}/utt2num_frames)
    metrics=$(cat "$exp/results/$name.json" 2>/dev/null || :) # a dry run may not have it
    [[ $metrics == *'"min_f_cavg": '[0-9]* ]] || continue # the study needs two tested languages, as this does
    if [[ $metrics == *"\"$pair_duration\": {"* ]]; then condition=$pair_duration; else condition=all; fi
    studies=$exp/studies
    step "study/$name" --heavy --in "${inputs[@]}" -- study_backends.py --test="$name" --condition="$condition" \
      --shrinkage="$shrinkage" --output="$studies/$name" "$exp" &
  done
  wait
fi

step report write_report.py --note="$note" --settings="$exp/settings.conf" \
  --features="${audible_systems:+$exp/features}" --sets="${pool_sets[*]} ${dev_sets[*]} ${sdc_augment:+augmented}" \
  --backends="$exp/backends" --cross-validation="$held_out" --studies="$studies" "$exp/report.html" "${results[@]}"

if $dry_run; then exit; fi
for out in "${results[@]}"; do echo && cat "$out.txt"; done
echo && cat "$held_out/summary.txt"
printf '\n%s' "${note:+$note$'\n'}"
if $makes_model; then
  echo "Model:   $exp/model.h5"
elif [[ $input_features == raw ]]; then
  echo "Model:   none; for one that scores audio, give the --mfcc-config that made your features"
fi
if ((${#results[@]})); then
  echo "Scores:  $exp/scores/SYSTEM/SET/scores.tsv"
  echo "Metrics: $exp/results/SET.json, and plots in results/SET/"
fi
echo "Report:  $exp/report.html"
echo "Logs:    $exp/log/"
