#!/usr/bin/env bash
# TV against LBV on VoxLingua107. See README.md.
set -eo pipefail

PYLBV_RECIPE=$(dirname -- "$(readlink -f -- "$0")")
export PYLBV_RECIPE
usage='usage: egs/voxlingua107/run.sh CORPUS [--hours 5] [--languages "cs sk ..."] [--folds 3] [--shares "0.25 1"]
                               [--also "OPTIONS; ..."] [options of egs/lre11/run.sh]'
case ${1:--} in
--help | -h) echo "$usage" && exit ;;
-*) echo "$usage" >&2 && exit 1 ;;
esac
source "$PYLBV_RECIPE/../../path.sh"

corpus=$1 prepare_opts=(--hours=5) compare_opts=(--folds=3) run_opts=(--branch-map="$PYLBV_RECIPE/conf/lang2branch")
while shift && (($#)); do
  case $1 in
  --hours=* | --languages=*) prepare_opts+=("$1") ;;
  --hours | --languages) prepare_opts+=("${@:1:2}") && shift ;;
  --folds=* | --shares=* | --also=*) compare_opts+=("$1") ;;
  --folds | --shares | --also) compare_opts+=("${@:1:2}") && shift ;;
  *) run_opts+=("$1") ;;
  esac
done

exp=$("$PYLBV_ROOT/egs/lre11/run.sh" --print exp --train="$corpus" "${run_opts[@]}") # which also checks the options
prepare_voxlingua107.py "${prepare_opts[@]}" -- "$corpus" "$exp/corpus"
quoted=$(printf "'%s' " "${run_opts[@]//\'/\'\\\'\'}")
exec compare_lbv.py "${compare_opts[@]}" --options="$quoted" -- "$exp/corpus/train" "$exp/comparison"
