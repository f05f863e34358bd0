#!/usr/bin/env bash
# From public corpora to the built-in model. See README.md.
set -eo pipefail

usage='usage: egs/world/run.sh COMMON_VOICE FLEURS [--sources DIR] [--dev "DIR ..."] [--exp DIR] [--max-clips N]
                        [--encoder "NAME NAME"] [--last-encoder NAME]'
case ${1:--}:${2:--} in
--help:* | -h:*) echo "$usage" && exit ;;
-* | *:-*) echo "$usage" >&2 && exit 1 ;;
esac
source "$(dirname -- "$(readlink -f -- "$0")")/../../path.sh"
export PYTHONPATH=$PYLBV_ROOT

corpora=("$1" "$2") exp=exp/world prepare_opts=() build_opts=()
shift 2
while (($#)); do
  option=$1
  [[ $option == *=* || $# == 1 ]] || { option+="=$2" && shift; }
  shift
  case $option in
  --exp=*) exp=${option#*=} ;;
  --max[-_]clips=* | --sources=*) prepare_opts+=("$option") ;;
  *) build_opts+=("$option") ;;
  esac
done

python -m egs.world.prepare "${prepare_opts[@]}" -- "${corpora[@]}" "$exp/data"
python -m egs.world.build "${build_opts[@]}" -- "$exp"
echo "Finished model: $exp/world.h5"
