"""Time and memory of `pylbv identify` and `pylbv segment` at the papers' sizes, on the demo's synthetic speech.

usage: recogniser.py WORK_DIR one|many|long|enroll... [tv|lbv]      (needs 3 GB of disk)

The UBM is fitted to the speech, so that pruning does its usual work. All other weights are random.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from pylbv.backends.linear import LinearClassifier
from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.base.installation import ROOT
from pylbv.base.model_file import save_model
from pylbv.fusion.fusion import train_fusion
from pylbv.recipe.experiment import resolve_experiment
from pylbv.recogniser.model.structure import EnrollmentExamples, Model, QuantisedVectors, System
from pylbv.systems.features.front_end import CepstralFrontEnd
from pylbv.systems.gmm.estimation import train_gmm_by_splitting
from pylbv.systems.gmm.mixture import BranchGmms
from pylbv.systems.gmm.selection import train_shortlists
from pylbv.systems.ivector.subspace import IvectorExtractor, Subspace

GAUSSIANS, RANK, EXAMPLES, RATE = 1024, 400, 6000, 8000
SYSTEMS = {"tv": 1, "lbv": 10}  # branches
LANGUAGES = tuple(f"l{number:02}" for number in range(24))
FEATURES = resolve_experiment(ROOT / "egs" / "lre11", "", []).recipe.features
PYLBV = [sys.executable, "-m", "pylbv.cli.main"]


def write_audio(work):
    files = sorted((ROOT / "egs/lre11/demo/audio").glob("test-*"))
    speech = np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])
    for name, seconds in {"10s": 10, "30min": 1800}.items():
        soundfile.write(work / f"{name}.wav", np.resize(speech, seconds * RATE), RATE)
    for number in range(100):
        soundfile.write(work / f"{number}.wav", speech[30 * RATE * number :][: 30 * RATE], RATE)
    (work / "many").mkdir(exist_ok=True)
    (work / "many/wav.scp").write_text("".join(f"u{n:04} {work}/{n % 100}.wav\n" for n in range(1000)))
    return speech


def write_models(work, speech):
    generator, front_end = np.random.default_rng(0), CepstralFrontEnd(FEATURES)
    (frames,) = front_end.features([speech[: 1800 * RATE].astype("f")])
    ubm = train_shortlists(train_gmm_by_splitting(frames, GAUSSIANS), frames)
    indices = np.arange(EXAMPLES)
    labels = np.array(LANGUAGES)[indices % len(LANGUAGES)]

    def generate_noise(*shape, scale=1.0):
        return generator.standard_normal(shape, np.float32) * np.float32(scale)

    scores = generate_noise(EXAMPLES, len(LANGUAGES)) + 2 * (labels[:, None] == LANGUAGES)
    trained = train_backend(scores, LANGUAGES, labels, indices, BackendOptions(backend="lda", score_norm="none"))
    for system, count in SYSTEMS.items():
        gmms, size = BranchGmms.of_ubm(ubm), count * RANK
        if count > 1:
            means = ubm.means + generate_noise(count, *ubm.means.shape, scale=0.1) * np.sqrt(ubm.variances)
            gmms = BranchGmms(ubm, LANGUAGES[:count], np.tile(ubm.weights, (count, 1)), means)
        subspaces = tuple(Subspace(generate_noise(*ubm.means.shape, RANK, scale=0.02)) for _ in range(count))
        classifier = LinearClassifier(
            LANGUAGES, generate_noise(size, scale=0), generate_noise(size, 24), generate_noise(24)
        )
        vectors = QuantisedVectors.from_vectors(generate_noise(EXAMPLES, size))
        examples = EnrollmentExamples(indices, tuple(labels), indices, np.full(EXAMPLES, 2000), scores, vectors, "svm")
        trained_system = System(
            "sdc",
            IvectorExtractor(gmms, subspaces, 0.2).rotate_for_quantisation(),
            classifier,
            trained.backend,
            examples,
        )
        fusion = train_fusion({system: trained.held_out}, LANGUAGES, labels)
        save_model(work / f"{system}.h5", Model({"sdc": front_end}, {system: trained_system}, fusion, (), ()))


def time_command(title, *command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{title:36}{wall:7.2f} s{cpu:8.2f} s of CPU{usage.ru_maxrss / 1024:7.0f} MB", flush=True)


def main(directory, *parts):
    work = Path(directory).absolute()
    if parts == ("write",):  # in a separate process, or its peak memory would be charged to every later one
        work.mkdir(parents=True, exist_ok=True)
        return write_models(work, write_audio(work))
    if not (work / "lbv.h5").exists():
        subprocess.run([sys.executable, __file__, directory, "write"], check=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for system in [name for name in SYSTEMS if name in parts] or SYSTEMS:
        model = work / f"{system}.h5"
        for _ in range(3 if "one" in parts else 0):
            time_command(f"{system}: identify 10 s", *PYLBV, "identify", model, work / "10s.wav")
        if "many" in parts:
            time_command(f"{system}: identify 1000 x 30 s", *PYLBV, "identify", model, work / "many")
        for command in ("identify", "segment") if "long" in parts else ():
            time_command(f"{system}: {command} 30 min", *PYLBV, command, model, work / "30min.wav")
        if "enroll" in parts:
            new = [*(work / f"{number}.wav" for number in range(10)), "--language=new", "-o", work / "new.h5"]
            time_command(f"{system}: enroll 5 min", *PYLBV, "enroll", model, *new)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
