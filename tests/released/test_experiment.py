"""An experiment directory of pylbv 0.2.0 is still usable as --exp; make_experiment.py made the archive.

It holds a finished run and, over that, the first four stages of a run with a larger UBM. So the next run has to
replace files of every kind that the release wrote.
"""

import csv
import tarfile
from pathlib import Path

import pytest

import pylbv

HERE = Path(__file__).parent
ARCHIVE = HERE / "experiment.tar.xz"
PLACEHOLDER = b"/EXPERIMENT"  # stands for the root directory in the archive's files


def build_flags(root):
    sizes = ["--num-gauss=8", "--ivector-dim=6", "--num-blocks=1", "--augment=", "--nj=1"]
    return [*(f"--{name}={root / name}" for name in ("train", "test", "exp")), *sizes]


def extract_archive(root):
    with tarfile.open(ARCHIVE) as tar:
        for member in tar:
            (root / member.name).parent.mkdir(parents=True, exist_ok=True)
            (root / member.name).write_bytes(tar.extractfile(member).read().replace(PLACEHOLDER, bytes(root)))


def test_run_keeps_model_saved_over_released_output(run_program, tmp_path):
    extract_archive(tmp_path)
    (tmp_path / "exp/model.h5").write_bytes((HERE / "format_1/models/enrolled.h5").read_bytes())
    assert "model.h5 exists and is not" in run_program("egs/lre11/run.sh", *build_flags(tmp_path), fails=True).stderr


def test_run_replaces_released_outputs_and_gives_working_model(run_program, tmp_path):
    extract_archive(tmp_path)
    names = "model.h5", "scores/fused/test/scores.tsv", "results/test.json", "report.html"
    stale = {name: (tmp_path / "exp/stale" / name).read_bytes() for name in names}

    run_program("egs/lre11/run.sh", *build_flags(tmp_path))

    assert [name for name in names if (tmp_path / "exp" / name).read_bytes() == stale[name]] == []
    remaining = [file for file in (tmp_path / "exp/stale").rglob("*") if file.is_file()]
    assert remaining == [tmp_path / "exp/stale/skipped/test/test"]  # its successor is under test_sets
    with (tmp_path / "exp/scores/fused/test/scores.tsv").open() as table:
        rows = {row.pop("segmentid"): row for row in csv.DictReader(table, delimiter="\t")}
    results = pylbv.load(tmp_path / "exp/model.h5").identify([tmp_path / "test"])
    assert [result.name for result in results] == list(rows)
    assert len(rows) == 8
    for result in results:
        assert list(rows[result.name]) == ["czech", "hindi", "polish", "urdu"]
        expected = {language: float(score) for language, score in rows[result.name].items()}
        assert result.log_likelihoods == pytest.approx(expected, abs=1e-3)
    assert len({result.language for result in results}) > 1
