"""Generate the files in this directory, and ../whisper_2, with pylbv 0.2.0 (commit e22d615).

usage: . CHECKOUT/path.sh && PYTHONPATH=CHECKOUT python tests/released/format_2/make.py WORK_DIRECTORY

CHECKOUT is that commit, with safetensors installed; the imports below are its modules, not the current ones. The
training data is the demo's synthetic speech, and the encoders have random weights. Later releases must open these files
and reproduce results.json, so never regenerate them to fix a failing test: add a migration.

`built_in_enrolled` is not the shipped world.h5, which needs gigabytes of weights. It has the same structure: the
`cascade` model, passed through local/finish_world.py (the last step of egs/world) and then through `enroll`.
"""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import soundfile

import pylbv
from pylbv.base.kinds import KINDS
from pylbv.base.model_file import load_model, save_model
from pylbv.base.share import ROOT
from pylbv.recogniser.model import Model
from pylbv.systems.gmm.mixture import Gmm, Shortlists
from pylbv.systems.registry import STORED

HERE = Path(__file__).resolve().parent
SHARED = HERE.parent
# Two branches, so that there are within-branch detectors. The Whispers have no logit for Spanish.
LANGUAGES = {"czech": "ces", "polish": "pol", "hindi": "hin", "urdu": "urd", "spanish": "spa"}

COMMON_FLAGS = ["--num-gauss=8", "--ivector-dim=6", "--num-blocks=2", "--augment=", "--nj=1", "--stop-stage=8"]
INT8 = f"--encoder={SHARED / 'whisper'}"
FLOAT32 = [INT8, "--encoder-precision=float32"]
TWO_ENCODERS = shlex.join([str(SHARED / "whisper"), str(SHARED / "whisper_2")])
MODEL_FLAGS = {
    "cascade": ["--systems=neural", f"--encoder={TWO_ENCODERS}", "--encoder-precision=float32"],
    "cepstral": ["--systems=tv lbv dot supervector"],
    "mixed": ["--systems=tv neural", *FLOAT32],
    "neural": ["--systems=neural", *FLOAT32],
    "neural_energy": ["--systems=neural", "--vad=energy", *FLOAT32],
    "neural_int8": ["--systems=neural", INT8],
}


def run_program(program, *arguments):
    subprocess.run([ROOT / program, *map(str, arguments)], check=True)


def write_data_directory(directory, split, languages, speaker_count, durations):
    """Write utterances of `durations` seconds from each of `speaker_count` demo recordings per language."""
    directory.mkdir(parents=True, exist_ok=True)
    tables = {"wav.scp": "", "utt2lang": "", "utt2spk": ""}
    for language, label in sorted(languages.items()):
        for recording in sorted((ROOT / "egs/lre11/demo/audio").glob(f"{split}-{language}-*"))[:speaker_count]:
            samples, sample_rate = soundfile.read(recording)
            for index, chunk in enumerate(np.split(samples, (np.cumsum(durations) * sample_rate).astype(int))[:-1]):
                path = directory / f"{recording.stem}-{index}.flac"
                soundfile.write(path, chunk, sample_rate)
                for table, value in zip(tables, (path, label, recording.stem), strict=True):
                    tables[table] += f"{path.stem} {value}\n"
    for table, text in tables.items():
        (directory / table).write_text(text)
    return directory


def write_second_whisper():
    """Write ../whisper with noise added, in float16, so that the stages of a cascade cannot be interchanged."""
    shutil.copytree(SHARED / "whisper", SHARED / "whisper_2", dirs_exist_ok=True)
    generator, path = np.random.default_rng(0), SHARED / "whisper_2/model.safetensors"
    tensors = sorted(safetensors.numpy.load_file(path).items())
    noisy = {name: (values + generator.normal(0, 0.05, values.shape)).astype(np.float16) for name, values in tensors}
    safetensors.numpy.save_file(noisy, path)


def add_fast_extraction(system):
    """Add the shortlists and rotated subspaces that training builds only for far larger models."""
    gmms = system.extractor.gmms
    coarse = Gmm(np.full(2, 0.5), gmms.ubm.means[:2], gmms.ubm.variances[:2])
    shortlists = Shortlists(coarse.projection, np.array([[0, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 7]]))
    spaces = tuple(space.turned(weights) for space, weights in zip(system.extractor.spaces, gmms.weights, strict=True))
    gmms = replace(gmms, ubm=replace(gmms.ubm, shortlists=shortlists))
    return replace(system, extractor=replace(system.extractor, gmms=gmms, spaces=spaces))


def raise_weights(node):
    """Rescale `node.weights` to between 0.3 and 1: training on random encoders leaves them all close to 0."""
    return replace(node, weights=np.maximum(node.weights / (node.weights.max() or 1.0), 0.3))


def make_sensitive(model):
    """Return `model` with scores that depend on every system and head."""
    systems = dict(model.systems)
    if neural := systems.get("neural"):
        classifier = replace(neural.classifier, tiers=tuple(map(raise_weights, neural.classifier.tiers)))
        systems["neural"] = replace(neural, classifier=classifier)
    joint, *per_system = map(raise_weights, [model.fusion.together, *model.fusion.alone])
    return replace(model, systems=systems, fusion=replace(model.fusion, together=joint, alone=tuple(per_system)))


def remove_local_paths(model):
    def relocate(front_end):
        if hasattr(front_end, "members"):
            return replace(front_end, members=tuple(map(relocate, front_end.members)))
        if hasattr(front_end, "encoder"):
            return front_end.relocated(Path("/moved", Path(front_end.encoder.weights.source).name))
        return front_end

    return replace(model, front_ends={name: relocate(front_end) for name, front_end in model.front_ends.items()})


def train_models(work_directory):
    train = write_data_directory(work_directory / "train", "train", LANGUAGES, 8, [3, 3])
    dev = write_data_directory(work_directory / "dev", "dev", LANGUAGES, 4, [1.5, 3, 6])
    models = {}
    for name, flags in MODEL_FLAGS.items():
        exp = work_directory / name
        run_program("egs/lre11/run.sh", f"--train={train}", f"--dev={dev}", *COMMON_FLAGS, *flags, f"--exp={exp}")
        models[name] = make_sensitive(load_model(exp / "model.h5", Model))
    systems = models["cepstral"].systems
    models["cepstral"] = replace(models["cepstral"], systems=systems | {"lbv": add_fast_extraction(systems["lbv"])})

    # One new language, and a second variety of a known one.
    new = write_data_directory(work_directory / "new", "train", {"russian": "rus", "slovak": "ces"}, 4, [3, 3])
    cascade, built_in, mixed = (work_directory / f"{name}.h5" for name in ("cascade", "built_in", "mixed"))
    save_model(cascade, models["cascade"])
    save_model(mixed, models["mixed"])
    run_program("local/finish_world.py", f"--last-encoder={SHARED / 'whisper'}", cascade, built_in)
    models["built_in_enrolled"] = pylbv.load(built_in).enroll(new).model
    models["mixed_enrolled"] = pylbv.load(mixed).enroll(new).model
    return models


def compute_results(path):
    return {
        result.name: {
            "answer": result.answer,
            "speech_seconds": result.speech_seconds,
            "log_likelihoods": {language: round(value, 6) for language, value in result.log_likelihoods.items()},
        }
        for result in pylbv.load(path, encoder=str(SHARED)).identify([SHARED / "clips"])
    }


def main():
    (HERE / "models").mkdir(exist_ok=True)
    (HERE / "kinds.txt").write_text("".join(f"{kind}\n" for kind in sorted(KINDS | STORED)))
    write_second_whisper()
    results = {}
    for name, model in train_models(Path(sys.argv[1]).resolve()).items():
        save_model(HERE / "models" / f"{name}.h5", remove_local_paths(model))
        results[name] = compute_results(HERE / "models" / f"{name}.h5")
    (HERE / "results.json").write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
