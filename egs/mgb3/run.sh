#!/usr/bin/env bash
# Five Arabic dialects, from the phone strings and i-vectors in a clone of qcri/dialectID. See README.md.
set -eo pipefail

PYLBV_RECIPE=$(dirname -- "$(readlink -f -- "$0")")
export PYLBV_RECIPE
usage='usage: egs/mgb3/run.sh CLONE [options of egs/lre11/run.sh]'
case ${1:--} in
--help | -h) echo "$usage" && exit ;;
-*) echo "$usage" >&2 && exit 1 ;;
esac
source "$PYLBV_RECIPE/../../path.sh"

run=$PYLBV_ROOT/egs/lre11/run.sh clone=$1
shift
# Resolve --exp, and check the options early. --systems=tv is a placeholder: the real systems' files do not exist yet.
data=$("$run" --print exp --train="$clone" "$@" --systems=tv)/corpus
prepare_mgb3.py -- "$clone" "$data"

external=(--phone-strings="phones={data}/phones" --vectors="ivectors={data}/ivectors")
systems=phones
if [[ -f $data/train/ivectors && -f $data/test/ivectors ]]; then systems+=" ivectors"; fi
exec "$run" --train="$data/train" --test="$data/test" "${external[@]}" --systems="$systems" "$@"
