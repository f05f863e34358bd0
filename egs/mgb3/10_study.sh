#!/usr/bin/env bash
# Stage 10: every backend, on the same scores.
source "$(dirname "$0")/../../utils/stage.sh"

force=false # pylbv 0.2.0 wrote no manifest beside its study
if [[ ! -e $exp/study/.files ]] && grep -qs '^EER % on ' "$exp/study/table1.txt"; then force=true; fi
study_backends.py --force="$force" "$exp" 2>"$exp/log/study.log" || { cat "$exp/log/study.log" >&2 && exit 1; }
