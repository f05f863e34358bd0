#!/usr/bin/env python3
"""pylbv and Kaldi in turn, on the same real audio, at 1024 Gaussians, 56 dimensions and rank 400.

    micromamba create -p kaldi -c conda-forge 'kaldi=5.5.1172=cpu*'
    apt-get install asterisk-core-sounds-{en,es,fr,it,ru}-wav
    . ./path.sh && tests/benchmarks/kaldi_peer.py kaldi/bin /usr/share/asterisk/sounds work

The recordings are joined and cut into overlapping 30 s segments. Every figure is of whole processes, start-up included,
with one thread and OpenBLAS's own choice of kernel on both sides. Our figures for extraction are medians of three.
"""

import argparse
import os
import re
import shlex
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr
from measuring import measure_command

from pylbv.base.installation import ROOT
from pylbv.base.tables import write_table

RATE, SEGMENT, BRANCHES = 8000, 30 * 8000, 10
AVX2 = {  # ONNX Runtime has no such switch
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
CONF = ROOT / "egs/lre11/conf"
NORMALISATION = "--norm-vars=true --center=true --cmn-window=300"
OUR_FEATURES = f"--config={CONF}/mfcc.conf --config={CONF}/vad.conf {NORMALISATION}"
KALDI_FEATURES = (
    f"compute-mfcc-feats --config={CONF}/mfcc.conf scp:wav.scp ark:mfcc.ark && "
    f"compute-vad --config={CONF}/vad.conf ark:mfcc.ark ark:vad.ark && "
    f"apply-cmvn-sliding {NORMALISATION} ark:mfcc.ark ark:- | add-deltas-sdc ark:- ark:- | "
    "select-voiced-frames ark:- ark,s,cs:vad.ark ark:kaldi_feats.ark"
)


def report_costs(work, kaldi, ours):
    theirs = f"{kaldi} {kaldi.cpu / ours.cpu:6.1f}x" if kaldi else ""
    print(f"{work:44} {ours} {theirs}", flush=True)


def cut_segments(directory, count):
    """Write `count` segments from 90% of the recordings to wav.scp, and 20 from the rest to held_out.scp."""
    files = sorted({path.resolve() for path in directory.rglob("*.wav")})
    Path("audio").mkdir(exist_ok=True)
    held_out_files = files[::10]
    for table, table_files, segment_count in (
        ("wav", sorted(set(files) - set(held_out_files)), count),
        ("held_out", held_out_files, 20),
    ):
        speech = np.concatenate([soxr.resample(*soundfile.read(file, dtype="int16"), RATE) for file in table_files])
        starts = np.linspace(0, len(speech) - SEGMENT, segment_count).astype(int)
        paths = {
            f"{table}{number:05}": Path(f"audio/{table}{number:05}.wav").resolve() for number in range(segment_count)
        }
        for path, start in zip(paths.values(), starts, strict=True):
            soundfile.write(path, speech[start : start + SEGMENT], RATE)
        write_table(Path(f"{table}.scp"), paths)
    # Arbitrary labels: the models must only have the right sizes.
    keys = [f"wav{number:05}" for number in range(count)]
    write_table(Path("utt2branch"), {key: f"b{index * BRANCHES // count}" for index, key in enumerate(keys)})
    write_table(Path("utt2lang"), {key: f"l{index * 2 * BRANCHES // count}" for index, key in enumerate(keys)})
    write_table(Path("lang2branch"), {f"l{index}": f"b{index // 2}" for index in range(2 * BRANCHES)})


def compute_held_out_likelihood(dubm):
    command = f"gmm-global-get-frame-likes {dubm} ark:held_out.ark ark:/dev/null"
    log = subprocess.run(shlex.split(command), capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"per frame = (\S+)", log)[-1])


def compare_ubms():
    """Time Kaldi's train_diag_ubm.sh, and the pylbv iterations that match its held-out likelihood."""
    subsampled = "'ark:subsample-feats --n=5 ark:kaldi_feats.ark ark:- |'"
    kaldi = measure_command(
        "gmm-global-init-from-feats --num-threads=1 --num-frames=500000 --min-gaussian-weight=0.0001 "
        "--num-gauss=1024 --num-gauss-init=512 --num-iters=20 ark:kaldi_feats.ark kaldi.dubm && "
        f"gmm-gselect --n=30 kaldi.dubm {subsampled} ark:gselect.ark && for pass in 1 2 3 4; do "
        f"gmm-global-acc-stats --gselect=ark,s,cs:gselect.ark kaldi.dubm {subsampled} ubm.acc && "
        "gmm-global-est --remove-low-count-gaussians=false kaldi.dubm ubm.acc kaldi.dubm; done"
    )
    measure_command(f"compute_features.py {OUR_FEATURES} scp:held_out.scp ark:held_out.ark")
    target = compute_held_out_likelihood("kaldi.dubm")
    for iterations in range(12):
        ours = measure_command(f"train_ubm.py --num-gauss=1024 --ubm-passes={iterations} scp:feats.scp trial.h5")
        measure_command("export_kaldi_ubm.py trial.h5 trial.dubm")
        reached = compute_held_out_likelihood("trial.dubm")
        if reached >= target:
            break
    report_costs(f"UBM, {iterations} passes ({reached:.2f} against {target:.2f})", kaldi, ours)


def train_our_models():
    """Train pylbv's models, and return the cost of one EM iteration of the extractor."""
    measure_command("train_ubm.py --num-gauss=1024 --ubm-passes=1 scp:feats.scp ubm.h5")
    measure_command("compute_stats.py ubm.h5 scp:feats.scp ark,scp:stats.ark,stats.scp")
    one_pass = measure_command("train_tv.py --ivector-dim=400 --tv-passes=1 ubm.h5 scp:stats.scp tv.h5")
    measure_command("adapt_gmms.py ubm.h5 scp:feats.scp utt2branch gmms.h5")
    measure_command("compute_stats.py --utt2branch=utt2branch gmms.h5 scp:feats.scp ark,scp:own.ark,own.scp")
    measure_command("train_branch_spaces.py gmms.h5 tv.h5 scp:own.scp utt2branch lbv.h5")
    return one_pass


def pack_recogniser():
    """Train a model.h5 for `pylbv identify`, of the same size as the timed i-vector extractor."""
    measure_command(
        "mkdir -p data && cp wav.scp utt2lang data/ && "
        f"OMP_NUM_THREADS= {ROOT}/egs/lre11/run.sh --train data --systems tv --exp exp --augment= "
        "--vad energy --num-gauss 1024 --ivector-dim 400 --ubm-passes 0 --tv-passes 1"
    )


def compare_extraction():
    """Time extraction, interleaving pylbv's runs with Kaldi's three programs so that both see the same load."""
    measure_command("export_kaldi_ubm.py ubm.h5 final.dubm && gmm-global-to-fgmm final.dubm final.ubm")
    measure_command("ivector-extractor-init --ivector-dim=400 --use-weights=false final.ubm 0.ie")
    rounds, kaldi = [], []
    for command in (
        KALDI_FEATURES,
        "gmm-global-get-post --n=20 --min-post=0.025 final.dubm ark:kaldi_feats.ark ark:post.ark",
        "ivector-extract 0.ie ark:kaldi_feats.ark ark,s,cs:post.ark ark:kaldi.ark",
    ):
        rounds.append(dict(iterate_extraction_costs()))
        kaldi.append(measure_command(command))
    for work in rounds[0]:
        _, median, _ = sorted(costs[work] for costs in rounds)
        report_costs(work, kaldi[0] if work == "features" else sum(kaldi[1:], kaldi[0]), median)


def iterate_extraction_costs():
    features = measure_command(f"compute_features.py {OUR_FEATURES} scp:wav.scp ark:energy.ark")
    yield "features", features
    yield (
        "audio to i-vectors, by steps",
        features + measure_command("extract_vectors.py tv.h5 ark:energy.ark ark:tv.ark"),
    )
    learned = measure_command(f"compute_features.py {OUR_FEATURES} --vad=learned scp:wav.scp ark:learned.ark")
    yield (
        "the same with the learned detector",
        learned + measure_command("extract_vectors.py tv.h5 ark:learned.ark ark:tv.ark"),
    )
    yield (
        "audio to scores, by pylbv identify",
        measure_command("pylbv identify exp/model.h5 data --format tsv >/dev/null"),
    )
    factors = measure_command("extract_vectors.py lbv.h5 ark:energy.ark ark:lbv.ark")
    if not Path("svms.h5").exists():
        measure_command("train_classifier.py --svm-cost=1 --branch-map=lang2branch ark:lbv.ark utt2lang svms.h5")
    scores = measure_command("apply_classifier.py svms.h5 ark:lbv.ark scores")
    yield "audio to ten-branch LBV scores, by steps", features + factors + scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kaldi", type=Path, help="the directory of Kaldi's programs")
    parser.add_argument("audio", type=Path, help="a directory of mono WAV files of speech, an hour or more")
    parser.add_argument("work", type=Path, help="a directory for 5 GB of files")
    parser.add_argument("--segments", type=int, default=1000)
    parser.add_argument("--skip-training", action="store_true", help="leave out Kaldi's UBM and EM pass, the slow rows")
    parser.add_argument("--avx2", action="store_true", help="keep BLAS, numba and NumPy from AVX-512, on both sides")
    arguments = parser.parse_args()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if arguments.avx2:
        os.environ.update(AVX2)
    path = f"{arguments.kaldi.resolve()}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(PATH=path, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    audio = arguments.audio.resolve()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    with ProcessPoolExecutor(1) as executor:  # every child's peak memory starts at this process's
        executor.submit(cut_segments, audio, arguments.segments).result()

    print(f"{arguments.segments} segments of 30 s{'pylbv':>31}{'Kaldi':>23}")
    print(f"{'':44} {'CPU s  wall s     MB':>22} {'CPU s  wall s     MB':>22}   ratio")
    measure_command(f"compute_features.py {OUR_FEATURES} scp:wav.scp ark,scp:feats.ark,feats.scp")
    our_pass = train_our_models()
    pack_recogniser()
    compare_extraction()

    both = f"compute_features.py {OUR_FEATURES} --shard=JOB/JOBS scp:wav.scp ark:JOB.ark \\&\\& "
    both += "extract_vectors.py tv.h5 ark:JOB.ark ark:/dev/null"
    commands = (f"OMP_NUM_THREADS={n} run.py JOB=1:{n} JOB.log {both.replace('JOBS', str(n))}" for n in (1, 2))
    one, two = (min((measure_command(command) for _ in range(3)), key=lambda cost: cost.wall) for command in commands)
    report_costs(f"i-vectors in two jobs ({one.wall / two.wall:.2f}x one, in wall)", None, two)

    if not arguments.skip_training:
        kaldi = measure_command(
            "ivector-extractor-acc-stats --num-threads=1 0.ie ark:kaldi_feats.ark ark,s,cs:post.ark ie.acc && "
            "ivector-extractor-est --num-threads=1 0.ie ie.acc 1.ie"
        )
        report_costs("one extractor EM pass", kaldi, our_pass)
        compare_ubms()


if __name__ == "__main__":
    main()
