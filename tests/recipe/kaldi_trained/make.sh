#!/usr/bin/env bash
# Remake this folder's files with Kaldi's programs alone, from conftest.py's tiny corpus and on lre07's front end.
set -euo pipefail
here=$(dirname -- "$(readlink -f -- "$0")")
conf=$here/../../../egs/lre11/conf
work=$(mktemp -d) && trap 'rm -r "$work"' EXIT && cd "$work"
PYTHONPATH=$here/../.. python -c 'import conftest, pathlib; conftest.write_corpus(pathlib.Path.cwd())'

for set in train test; do
  compute-mfcc-feats --config="$conf/mfcc.conf" "scp:$set/wav.scp" ark:mfcc
  compute-vad --config="$conf/vad.conf" ark:mfcc ark:vad
  apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:mfcc ark:- |
    add-deltas-sdc --num-blocks=1 ark:- ark:- | select-voiced-frames ark:- ark:vad "ark:$set.ark"
done
align() {
  gmm-gselect --n=20 final.dubm "ark:$1.ark" ark:- |
    gmm-global-gselect-to-post --min-post=0.025 final.dubm "ark:$1.ark" ark:- ark:-
}

gmm-global-init-from-feats --num-gauss=8 ark:train.ark final.dubm
gmm-global-to-fgmm final.dubm final.ubm
ivector-extractor-init --ivector-dim=10 --use-weights=false final.ubm final.ie
for _ in 1 2 3 4 5; do
  align train | ivector-extractor-acc-stats final.ie ark:train.ark ark:- acc
  ivector-extractor-est final.ie acc final.ie
done
align test | ivector-extract final.ie ark:test.ark ark:- "ark,t:$here/ivectors.txt"
cp final.ubm final.ie "$here"
