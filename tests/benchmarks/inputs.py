#!/usr/bin/env python3
"""The recipe and `pylbv identify` on inputs of awkward shapes, with arbitrary labels.

It needs sox, and a WAV file of speech.

. ./path.sh && tests/benchmarks/inputs.py exp/model.h5 speech.wav work
"""

import os
import sys
from pathlib import Path

import kaldiio
import numpy as np
import soundfile
import soxr
from measuring import measure_command

from pylbv.base.installation import ROOT
from pylbv.base.tables import write_table
from pylbv.kaldi.archives import read_archive

model, speech, work = (Path(argument).resolve() for argument in sys.argv[1:])
recipe = f"{ROOT}/egs/lre11/run.sh --augment="
work.mkdir(parents=True, exist_ok=True)
os.chdir(work)
samples = soxr.resample(*soundfile.read(speech, dtype="float32"), 8000)
for name, seconds in {"clip.wav": 3, "call.wav": 30, "hour.wav": 3600}.items():
    soundfile.write(name, np.resize(samples, 8000 * seconds), 8000)
soundfile.write("clip.mp3", soxr.resample(np.resize(samples, 8000 * 5), 8000, 48000), 48000)

cuts = {f"{hour}-{start:04}": f"{hour} {start} {start + 10}" for hour in "ab" for start in range(0, 3600, 10)}
shapes = {
    "50,000 clips of 3 s": {"wav.scp": dict.fromkeys(map(str, range(50_000)), "clip.wav")},
    "2 hour-long recordings in 720 segments": {"wav.scp": dict.fromkeys("ab", "hour.wav"), "segments": cuts},
    "1,000 MP3s of 5 s at 48 kHz": {"wav.scp": dict.fromkeys(map(str, range(1000)), "clip.mp3")},
    "500 sox pipes of 30 s": {"wav.scp": dict.fromkeys(map(str, range(500)), "sox call.wav -t wav - |")},
}
print(f"{'':40}{'stages 0 and 1':>22}{'identify':>23}\n{'':40}" + "  CPU s  wall s     MB " * 2)
for number, (shape, tables) in enumerate(shapes.items()):
    utterances = tables.get("segments", tables["wav.scp"])
    tables["utt2lang"] = {utterance: f"l{index % 100}" for index, utterance in enumerate(utterances)}
    for name, table in tables.items():
        write_table(Path(f"data{number}") / name, table)
    stages = measure_command(f"{recipe} --train data{number} --exp exp{number} --stop-stage 1")
    identified = measure_command(f"pylbv identify {model} data{number} --allow-pipes --format tsv >/dev/null")
    print(f"{shape:40}{stages} {identified}", flush=True)

measure_command("compute_features.py --sample-frequency=8000 --through=mfcc 'scp:echo hour hour.wav |' ark:hour.ark")
((_, frames),) = read_archive("ark:hour.ark")
generator = np.random.default_rng(0)
for name, count in {"train": 3000, "test": 1000}.items():
    labels = {f"{name}{index:04}": f"l{index % 100}" for index in range(count)}
    write_table(Path(name) / "utt2lang", labels)
    matrices = {key: frames[generator.integers(len(frames) - 300) :][:300] for key in labels}
    kaldiio.save_ark(f"{name}/feats.ark", matrices, scp=f"{name}/feats.scp", compression_method=2)
total_cost = measure_command(f"{recipe} --train train --test test --input-features raw --exp exp")
print(f"all stages: 100 languages, 4,000 compressed matrices of 3 s {total_cost}")
