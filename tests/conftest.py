import inspect
import logging
import os
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as path.sh sets it; before numpy loads

import numpy as np
import pytest
import soundfile
import soxr

ROOT = Path(__file__).resolve().parent.parent

# In the background or under nohup these are ignored, and the runs that the tests stop would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the recipe's tests, and any that use run_program")


def pytest_collection_modifyitems(config, items):
    """With --quick, keep only the quick `items`. They still build the session's experiments, so they cover a run."""

    def is_quick(item):
        starts_programs = "run_program" in inspect.signature(item.function).parameters
        return not (starts_programs or item.path.is_relative_to(ROOT / "tests" / "recipe"))

    if config.getoption("quick"):
        items[:] = filter(is_quick, items)


@pytest.fixture(autouse=True)
def restore_log_levels():
    """Reset the library's log levels after each test, since a program that runs in this process may raise them."""
    yield
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("pylbv.") and logging.getLogger(name).level:
            logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture
def kaldi_case(monkeypatch):
    """Return a function that changes to the directory of a Kaldi case, to which its paths are relative."""

    def enter_case(name):
        monkeypatch.chdir(ROOT / "tests" / "kaldi_cases" / name)
        return Path.cwd()

    return enter_case


@pytest.fixture(scope="session")
def run_program():
    """Return a function that runs an executable, and asserts the expected exit status and no traceback."""

    def run(program, *arguments, fails=False, env=None, **keyword_arguments):
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": search_path, "PYTHONPATH": str(ROOT), "PYLBV_PYTHON": sys.executable}
        command = [str(ROOT / program), *map(str, arguments)]
        result = subprocess.run(
            command, env=environment | (env or {}), capture_output=True, text=True, **keyword_arguments
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode != 0) == fails, result.stdout + result.stderr
        return result

    return run


RESONANCES = {  # Hz: each synthetic language alternates between three frequencies
    "aa": (300, 900, 2100),
    "ab": (300, 1000, 2400),
    "ba": (500, 1400, 2100),
    "bb": (550, 1500, 2900),
}


def babble(language, seconds, generator, pitch=1.0):
    """Return `seconds` of 8 kHz audio at full scale 1: the tones of `language`, scaled by `pitch`, in noise."""
    time = np.arange(800) / 8000
    burst_count = round(10 * seconds)
    tones = generator.choice(RESONANCES[language], burst_count) * generator.normal(pitch, 0.04, burst_count)
    bursts = np.sin(2 * np.pi * tones[:, None] * time) * np.hanning(800) ** 0.5
    return 0.3 * bursts.ravel() + generator.normal(0, 0.01, bursts.size)


def write_corpus(directory):
    """Write four synthetic languages in two branches to `directory`; return the paths, and flags for a quick run."""
    generator = np.random.default_rng(0)
    for name, speaker_count in {"train": 6, "dev": 4, "test": 5}.items():
        (directory / name).mkdir(parents=True)
        tables = {"wav.scp": "", "utt2lang": "", "utt2spk": ""}
        for language, speaker in product(RESONANCES, range(speaker_count)):
            pitch = generator.normal(1, 0.03)
            for take_index in range(2):
                utterance = f"{name}-{language}{speaker}-{take_index}"
                audio = directory / name / f"{utterance}.wav"
                soundfile.write(audio, babble(language, 2, generator, pitch), 8000)
                for table, value in zip(tables, (audio, language, utterance[:-2]), strict=True):
                    tables[table] += f"{utterance} {value}\n"
        for table, text in tables.items():
            (directory / name / table).write_text(text)
    (directory / "branches").write_text("".join(f"{language} {language[0]}\n" for language in RESONANCES))
    paths = {name: directory / name for name in ("train", "dev", "test")} | {"branch_map": directory / "branches"}
    flags = [f"--{name.replace('_', '-')}={path}" for name, path in paths.items()]
    flags.append("--vad=energy")  # the learned VAD rejects tones
    return SimpleNamespace(
        **paths, flags=[*flags, "--num-gauss=8", "--ivector-dim=10", "--tv-passes=3", "--augment="], babble=babble
    )


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    """Return the corpus that all tests use. Do not modify it."""
    return write_corpus(tmp_path_factory.mktemp("tiny_corpus"))


@pytest.fixture
def own_corpus(tmp_path):
    """Return a copy of the tiny corpus that the test may modify."""
    return write_corpus(tmp_path / "corpus")


@pytest.fixture(scope="session")
def tiny_experiment(tiny_corpus, run_program, tmp_path_factory):
    """Return the directory of a finished run on the tiny corpus, which all tests use. Do not modify it."""
    exp = tmp_path_factory.mktemp("tiny_experiment")
    run_program("egs/lre11/run.sh", *tiny_corpus.flags, "--exp", exp)
    return exp


@pytest.fixture(scope="session")
def spoken():
    """Return a function that reads `seconds` of the demo's speech in `language`, at 8 kHz and full scale 1."""

    def read_speech(language, seconds=5, take_index=1):
        file = ROOT / f"egs/lre11/demo/audio/test-{language}-{take_index:04}.opus"
        samples, sample_rate = soundfile.read(file, dtype="float32")
        return soxr.resample(samples, sample_rate, 8000)[: round(8000 * seconds)]

    return read_speech
