"""Make the files in this directory, and the shared ones in its parent, with pylbv 0.1.0 (commit 4f705ae).

usage: . CHECKOUT/path.sh && PYTHONPATH=CHECKOUT python tests/released/format_1/make.py WORK

CHECKOUT is that commit, with the extras `phones`, `neural` and `dev`; the imports below are its modules, not today's.
WORK is a scratch directory. Later releases must open these files and give these scores, so never make them again to
fix a failing test: add a migration. A new format gets files of its own.
"""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from pylbv.gmm.mixture import Gmm
from pylbv.jobs.accumulation import Task
from pylbv.share import ROOT
from pylbv.storage.kinds import KINDS
from pylbv.storage.model_file import load_model, save_model
from pylbv.subspace.estimation import SpacePrior
from pylbv.subspace.extractor import FactorExtractor

import pylbv
from pylbv.kaldi.archives import Archive
from pylbv.recogniser.model import Model

HERE = Path(__file__).resolve().parent
SHARED = HERE.parent
DEMO = ROOT / "egs/lre11/demo/audio"
LANGUAGES = ("czech", "polish", "hindi", "urdu")  # two branches, so that there are within-branch SVMs

SMALL = ["--num-gauss=8", "--ivector-dim=6", "--augment=", "--nj=1"]
WHISPER = [f"--encoder={SHARED / 'whisper'}", "--encoder-precision=float32"]
MODELS = {
    "open_set": ["--systems=tv lbv dot supervector", "--open-set=true", "--backend=gmb", "--score-norm=zt"],
    "enrolled": ["--systems=tv lbv", "--tv-classifier=gaussian"],
    "phone_cz": ["--systems=phone_cz", f"--phnrec-dir={SHARED / 'phnrec'}", "--backend=fbgb"],
    "phone_en": ["--systems=phone_en", "--ngram-vocabulary=1000", "--backend=lr"],
    "neural": ["--systems=neural", *WHISPER, "--backend=gb"],
    "neural_frames": ["--systems=tv", "--frames=neural", "--encoder-frame-dim=8", *WHISPER, "--backend=dgb"],
}


def run_program(program, *arguments):
    subprocess.check_call([ROOT / program, *map(str, arguments)])


def write_data_directory(directory, part, languages, speakers, lengths, suffix="flac"):
    """Write a data directory with chunks of `lengths` seconds from each speaker's recording."""
    directory.mkdir(parents=True, exist_ok=True)
    tables = {"wav.scp": "", "utt2lang": "", "utt2spk": ""}
    for language in sorted(languages):
        for recording in sorted(DEMO.glob(f"{part}-{language}-*"))[:speakers]:
            samples, rate = soundfile.read(recording)
            for number, chunk in enumerate(np.split(samples, (np.cumsum(lengths) * rate).astype(int))[:-1]):
                audio = directory / f"{recording.stem}-{number}.{suffix}"
                soundfile.write(audio, chunk, rate, subtype="OPUS" if suffix == "ogg" else None)
                for table, value in zip(tables, (audio, language, recording.stem), strict=True):
                    tables[table] += f"{audio.stem} {value}\n"
    for table, text in tables.items():
        (directory / table).write_text(text)
    return directory


def write_clips():
    """Write clips of different lengths, as the calibration depends on the duration."""
    (SHARED / "clips").mkdir(exist_ok=True)
    for language, seconds in zip(LANGUAGES, (2, 3, 4, 5), strict=True):
        samples, rate = soundfile.read(DEMO / f"test-{language}-0001.opus")
        soundfile.write(SHARED / "clips" / f"{language}.flac", samples[rate : (1 + seconds) * rate], rate)


def write_random_weights():
    import torch
    import transformers

    runpy.run_path(str(ROOT / "tests/phones/conftest.py"))["write_decoder"](SHARED / "phnrec/PHN_CZ_SPDAT_LCRC_N1500")
    torch.manual_seed(0)
    sizes = {"layers": 3, "attention_heads": 2, "ffn_dim": 24}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        decoder_start_token_id=10,
        d_model=16,
        vocab_size=20,
        max_target_positions=8,
        begin_suppress_tokens=None,
        init_std=0.15,
    )
    whisper = transformers.WhisperForConditionalGeneration(config)
    for values in whisper.parameters():
        if values.ndim == 1:
            values.data += 0.1 * torch.randn_like(values)
    whisper.save_pretrained(SHARED / "whisper")
    tokens = {f"<|{code}|>": 11 + place for place, code in enumerate(["cs", "en", "hi", "pl", "ur"])}
    (SHARED / "whisper/generation_config.json").write_text(json.dumps({"lang_to_id": tokens}) + "\n")


def raise_weights(calibration):
    """Raise the weights: where training gives a system none, the scores would not show a change in it."""
    return replace(calibration, weights=np.maximum(calibration.weights, 0.3 * calibration.weights.max() or 1.0))


def prepare_for_storage(model):
    """Return `model` with no local path in it, and with scores that depend on each of its parts."""
    front_ends, chains = dict(model.front_ends), dict(model.chains)
    for name, front_end in front_ends.items():
        if hasattr(front_end, "phnrec_dir"):
            front_ends[name] = replace(front_end, phnrec_dir="/moved/phnrec")
        if hasattr(front_end, "encoder"):
            front_ends[name] = front_end.relocated(Path("/moved/whisper"))
    neural = chains.get("neural")
    if neural:
        assert "within" in [group.name for group in neural.classifier.groups]
        classifier = replace(neural.classifier, weighing=raise_weights(neural.classifier.weighing))
        chains["neural"] = replace(neural, classifier=classifier)
    together, *alone = map(raise_weights, [model.fusion.together, *model.fusion.alone])
    fusion = replace(model.fusion, together=together, alone=tuple(alone))
    return replace(model, front_ends=front_ends, chains=chains, fusion=fusion)


def write_models(work):
    train = write_data_directory(work / "train", "train", LANGUAGES, 12, [3, 3])
    dev = write_data_directory(work / "dev", "dev", LANGUAGES, 4, [1.5, 2, 3, 6])
    others = write_data_directory(work / "others", "dev", ["mandarin"], 4, [1.5, 2, 3, 6])
    scores = {}
    for name, flags in MODELS.items():
        exp, stored_path = work / name, HERE / "models" / f"{name}.h5"
        data = f"--train={train}", f"--dev={dev} {others if name == 'open_set' else ''}"
        run_program("egs/lre11/run.sh", *data, *SMALL, *flags, f"--exp={exp}", "--stop-stage=8")
        shutil.copy(exp / "model.h5", stored_path)
        if name == "enrolled":
            pylbv.load(exp / "model.h5").enroll(
                write_data_directory(work / "new", "train", ["spanish"], 8, [3, 3])
            ).save(stored_path)
        save_model(stored_path, prepare_for_storage(load_model(stored_path, Model)))
        recogniser = pylbv.load(stored_path, phnrec_dir=SHARED / "phnrec", encoder=str(SHARED / "whisper"))
        scores[name] = {
            result.name: {language: round(value, 6) for language, value in result.log_likelihoods.items()}
            for result in recogniser.identify([SHARED / "clips"])
        }
    (HERE / "scores.json").write_text(json.dumps(scores, indent=1, sort_keys=True) + "\n")


def write_step_files(work):
    """Write the kinds that no model.h5 holds, from the small Kaldi model and its features."""
    case, directory = ROOT / "tests/kaldi_cases/model_ivector", HERE / "step_files"
    features, stats = f"ark:{case}/feats.ark", f"ark:{directory}/stats.ark"
    ubm, tv, imported = work / "ubm.h5", work / "tv.h5", directory / "kaldi_extractor.h5"
    as_kaldi_ran = "--num-gselect=3", f"--ivector-extractor={case / 'final.ie'}"
    run_program("steps/import_kaldi_model.py", *as_kaldi_ran, case / "final.ubm", imported)
    run_program("steps/import_kaldi_model.py", case / "final.dubm", ubm)
    run_program("steps/compute_stats.py", ubm, features, stats)
    run_program("steps/train_tv.py", "--ivector-dim=2", ubm, stats, tv)

    extractor, keys = load_model(tv, FactorExtractor), np.frombuffer("\n".join(Archive(stats)).encode(), np.uint8)
    for name, model, archive in ("gmm", load_model(ubm, Gmm), features), ("space", extractor, stats):
        save_model(directory / f"{name}_task.h5", Task(model, keys))
        run_program("steps/accumulate.py", directory / f"{name}_task.h5", archive, directory / f"{name}_sums.h5")
    space = extractor.spaces[0]
    save_model(directory / "checkpoint.h5", {"passes": 0, "state": (space, SpacePrior.around(space, 40))})


if __name__ == "__main__":
    scratch = Path(sys.argv[1]).resolve()
    for made in HERE / "models", HERE / "step_files", scratch:
        made.mkdir(parents=True, exist_ok=True)
    (HERE / "kinds.txt").write_text("".join(f"{kind}\n" for kind in sorted(KINDS)))
    write_clips()
    write_random_weights()
    write_models(scratch)
    write_step_files(scratch)
