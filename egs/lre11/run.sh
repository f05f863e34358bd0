#!/usr/bin/env bash
# Run the numbered scripts beside this one, in order.
set -eo pipefail

usage='Train a language recogniser, and score and evaluate test sets.

usage: run.sh --train DIR [--dev DIR] [--test "DIR ..."] [--exp DIR] [options]
       run.sh                   (a synthetic demo)

  --train DIR         labelled speech: a Kaldi data directory, or directories of audio
  --dev DIR           labelled speech for calibration; else train is cross-validated
  --test "DIR ..."    speech to score; its labels serve for metrics only
  --background DIR    more speech for the unsupervised models
  --exp DIR           the directory for everything that is written
  --systems "tv lbv"  the subsystems to fuse, such as tv, lbv, dot, phone_en, neural
  --branch-map FILE   lines "language branch", in place of the built-in map
  --vad energy        find speech as Kaldi does, not with the learned detector
  --num-gauss N       Gaussians of the UBM
  --ivector-dim N     rank of each space
  --extractor FILE    a trained extractor, from pylbv or Kaldi; or only a --ubm FILE
  --reuse DIR         copy unchanged features and models from an earlier --exp
  --stage N           redo this stage and the later ones, up to any --stop-stage N
  --dry-run           only say what would run, and why
  --nj N, --cmd CMD   the most jobs at once (2.5 GB each), and their launcher
  --config FILE       more options, one --name=value a line
  --help-all          every option, with its default

A run redoes only what is stale, so the same command resumes one that was stopped.'
for word; do
  case $word in --help | -h) echo "$usage" && exit ;; --help-all) set -- --help ;; esac
done

here=$(dirname -- "$(readlink -f -- "$0")")
source "$here/../../path.sh"
source "$PYLBV_ROOT/cmd.sh"
export train_cmd PYLBV_RECIPE=${PYLBV_RECIPE:-$here}
exec run_stages.py "$@"
