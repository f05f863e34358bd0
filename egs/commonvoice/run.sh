#!/usr/bin/env bash
# From a Common Voice download to a model. See README.md.
set -eo pipefail

PYLBV_RECIPE=$(dirname -- "$(readlink -f -- "$0")")
export PYLBV_RECIPE
usage='usage: egs/commonvoice/run.sh CORPUS [--locales "de nl ..."] [--max-clips N] [options of egs/lre11/run.sh]'
case ${1:--} in
--help | -h) echo "$usage" && exit ;;
-*) echo "$usage" >&2 && exit 1 ;;
esac
source "$PYLBV_RECIPE/../../path.sh"

run=$PYLBV_ROOT/egs/lre11/run.sh corpus=$1 prepare_opts=() run_opts=()
while shift && (($#)); do
  case $1 in
  --locales=* | --max[-_]clips=*) prepare_opts+=("$1") ;;
  --locales | --max[-_]clips) prepare_opts+=("${@:1:2}") && shift ;;
  *) run_opts+=("$1") ;;
  esac
done

data=$("$run" --print exp --train="$corpus" "${run_opts[@]}")/corpus # which also checks the options
prepare_commonvoice.py "${prepare_opts[@]}" -- "$corpus" "$data"
exec "$run" --train="$data/train" --dev="$data/dev" --test="$data/test" "${run_opts[@]}"
