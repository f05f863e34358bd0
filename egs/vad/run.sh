#!/usr/bin/env bash
# Train the speech detector, and compare it with Silero on the held-out sources. See README.md.
set -eo pipefail

usage='usage: egs/vad/run.sh SOURCES WORK [--iterations N]'
case ${1:-} in --help | -h) echo "$usage" && exit ;; esac
(($# >= 2)) || { echo "$usage" >&2 && exit 1; }
sources=$1 work=$2
shift 2

source "$(dirname -- "$(readlink -f -- "$0")")/../../path.sh"
export PYTHONPATH=$PYLBV_ROOT OMP_NUM_THREADS=1

python -m egs.vad.prepare -- "$sources" "$work"
python -m egs.vad.train "$@" -- "$work"
python "$PYLBV_ROOT/tests/benchmarks/speech_detector.py" --weights="$work/speech_network.npz" \
  --other "$work"/dev/{sounds,music,songs} --speech "$work/dev/words" \
  --words "$work/dev/words" --bursts "$work/dev/sounds"
echo "To use the new weights, copy $work/speech_network.npz to $PYLBV_ROOT/pylbv/audio/."
