#!/usr/bin/env bash
# Writes expected.ark with Kaldi 5.5: one entry for each line of cases.txt, which gives a part, a name and Kaldi's flags.
# MFCCs are of 8k.wav or, if the name ends in 16k, of 16k.wav. The other parts take the 80 frames of cepstra.ark.
set -euo pipefail

sox -D ../audio_pcm16/a.wav 8k.wav trim 0.1 0.25
sox -R 8k.wav 16k.wav vol 0.5 rate 16000 dither -p 8 # without noise, the upper band would hold only rounding errors
copy-feats 'scp:echo clip ../golden/mfcc.ark:5[100:179] |' ark:cepstra.ark

declare -A programs=([cmvn]=apply-cmvn-sliding [vad]=compute-vad [sdc]=add-deltas-sdc)
while read -r part name line; do
  read -ra flags <<<"$line"
  if [[ $part == mfcc ]]; then
    if [[ $name == *16k ]]; then audio=16k.wav; else audio=8k.wav; fi
    compute-mfcc-feats --dither=0 "${flags[@]}" "scp:echo $name $audio |" ark:-
  else
    "${programs[$part]}" "${flags[@]}" "scp:echo $name cepstra.ark:5 |" ark:-
  fi
done <cases.txt >expected.ark
