"""Train the tiny open-set model in this directory on synthetic audio, and store the recipe's scores of four clips.

usage: python tests/recogniser/tiny_model/make.py

The learned VAD rejects its tones, so it is trained with --vad energy.
tests/released holds the models that must keep opening.
"""

import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

MODEL_DIRECTORY = Path(__file__).resolve().parent

if __name__ == "__main__":
    fixtures = runpy.run_path(str(MODEL_DIRECTORY.parent.parent / "conftest.py"))
    generator = np.random.default_rng(1)
    (MODEL_DIRECTORY / "clips").mkdir(exist_ok=True)
    for language in fixtures["RESONANCES"]:
        soundfile.write(
            MODEL_DIRECTORY / "clips" / f"{language}.flac", fixtures["babble"](language, 1.5, generator), 8000
        )

    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        (work_directory / "targets").write_text("bb oos\n")
        options = [*fixtures["write_corpus"](work_directory / "corpus").flags, "--systems=tv lbv dot supervector"]
        options += [
            f"--target-map={work_directory / 'targets'}",
            f"--test={MODEL_DIRECTORY / 'clips'}",
            f"--exp={work_directory / 'exp'}",
        ]
        subprocess.run([sys.executable, "-m", "pylbv.cli.main", "run", *options, "--stop-stage=8"], check=True)
        shutil.copy(work_directory / "exp/model.h5", MODEL_DIRECTORY)
        shutil.copy(work_directory / "exp/scores/fused/clips/scores.tsv", MODEL_DIRECTORY)
