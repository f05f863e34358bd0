import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.base.command_line import parse_arguments
from pylbv.base.safety import check_declared_files

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def make_set(tmp_path, monkeypatch):
    """Change to a temporary directory, and return a function that writes a data directory (ids NAME-LANGUAGE-N)."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)

    def write_directory(name, languages, count=3, seconds=2.0, stem=None):
        directory = Path(name)
        directory.mkdir(parents=True)
        tables = {"wav.scp": "", "utt2lang": "", "utt2spk": ""}
        for language in languages.split():
            for index in range(count):
                key = f"{stem or directory.name}-{language}-{index}"
                soundfile.write(directory / f"{key}.wav", generator.normal(0, 0.1, int(1000 * seconds)), 1000)
                for table, value in zip(tables, [directory / f"{key}.wav", language, f"{key}-speaker"], strict=True):
                    tables[table] += f"{key} {value}\n"
        for table, text in tables.items():
            (directory / table).write_text(text)
        return directory

    return write_directory


@pytest.fixture
def call():
    """Return a function that runs an executable in this process, so that a test can inspect its errors and log."""

    def run(program, *arguments):
        name = Path(program).stem.title().replace("_", "")
        step = parse_arguments(runpy.run_path(str(ROOT / program))[name], list(map(str, arguments)))
        check_declared_files(step)
        step.run()

    return run
