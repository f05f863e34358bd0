#!/usr/bin/env bash
# The backends paper's five subsystems, with the phone decoders that are installed. See README.md.
set -eo pipefail

PYLBV_RECIPE=$(dirname -- "$(readlink -f -- "$0")")
export PYLBV_RECIPE
source "$PYLBV_RECIPE/../../path.sh"
run=$PYLBV_ROOT/egs/lre11/run.sh

for word; do
  case $word in --help | -h | --help-all | --systems | --systems=*) exec "$run" "$@" ;; esac
done
if "$run" --print exp "$@" &>/dev/null; then exec "$run" "$@"; fi # no decoder is missing

directory=$("$run" --print phnrec_dir --systems=tv "$@")
found=() missing=()
for code in cz hu ru; do
  name=PHN_$(tr '[:lower:]' '[:upper:]' <<<"$code")_SPDAT_LCRC_N1500
  if [[ -n $directory && -d $directory/$name ]]; then found+=("phone_$code"); else missing+=("phone_$code"); fi
done

# A --phnrec-dir with no decoder in it is a mistake, which the recipe then names.
if [[ ${#missing[@]} == 0 || (-n $directory && ${#found[@]} == 0) ]]; then exec "$run" "$@"; fi

echo "Leaving out ${missing[*]}, for lack of BUT's decoders in --phnrec-dir; see docs/method/phonotactic.md." >&2
if [[ ${#found[@]} == 0 ]] && "$PYLBV_PYTHON" -c 'import pocketsphinx' 2>/dev/null; then
  echo "Using phone_en instead, which is not one of the paper's decoders." >&2
  found=(phone_en)
fi
exec "$run" --config <(echo "--systems=tv dot ${found[*]}") "$@" # so that the user's own --config wins
