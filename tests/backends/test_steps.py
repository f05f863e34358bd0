"""The backend and fusion steps, run as programs: from classifier scores to calibrated ones."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from pylbv.backends.options import BackendOptions
from pylbv.backends.tables import warn_of_targets_without_columns
from pylbv.base.safety import Output, is_replaceable
from pylbv.base.tables import read_table, write_table
from pylbv.data.readers.scores import ScoreTable, read_scores, write_scores
from pylbv.evaluation.study.comparison import Configuration
from pylbv.evaluation.study.experiment import read_study
from pylbv.evaluation.study.figures import _plot_cmxe_by_normalisation, _plot_costs_by_filtering
from pylbv.fusion.development import DevelopmentSet
from pylbv.metrics.identification import compute_accuracy

DEVELOPMENT = ["data/backend_train/utt2target", "data/backend_train/utt2spk"]


@pytest.fixture
def experiment(detector_scores, tmp_path, monkeypatch):
    """Two systems, the second with its rows and columns reversed. Utterance 000 has no scores, and 001 only tv's."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.conf").write_text("--nj=2\n--systems=tv lbv\n")
    for seed, set_name in enumerate(["backend_train", "test_sets/eval"]):
        tv, lbv = (detector_scores(target_count=3, per_target=20, seed=2 * seed + index) for index in range(2))
        ids = [f"{index:03}" for index in range(60)]
        tables = {"utt2target": tv.labels, "utt2spk": tv.speakers, "utt2condition": ["3", "30"] * 30}
        for name, values in tables.items():
            write_table(tmp_path / "data" / set_name / name, dict(zip(ids, values, strict=True)))
        write_table(tmp_path / "features" / set_name / "utt2num_frames", {key: 100 + 9 * int(key) for key in ids})
        write_scores(tmp_path / "classifiers/tv" / set_name, ScoreTable(ids[1:], tv.columns, tv.scores[1:]))
        reversed_table = ScoreTable(ids[:1:-1], lbv.columns[::-1], lbv.scores[:1:-1, ::-1])
        write_scores(tmp_path / "classifiers/lbv" / set_name, reversed_table)
    return tmp_path


def format_rspecifier(directory):
    return f"scp:{directory}/scores.scp"


def test_backend_and_fusion_steps_join_by_name_and_keep_every_utterance(experiment, run_program):
    for name in ("tv", "lbv"):
        outputs = [f"{name}.h5", f"{name}.txt", f"{name}_held_out"]
        run_program(
            "steps/train_backend.py", format_rspecifier(f"classifiers/{name}/backend_train"), *DEVELOPMENT, *outputs
        )
        run_program(
            "steps/apply_backend.py",
            f"{name}.h5",
            format_rspecifier(f"classifiers/{name}/test_sets/eval"),
            f"{name}_test",
        )
    assert (experiment / "tv.txt").read_text().startswith("--backend=gb --score-norm=none")

    frames = "--utt2num-frames=features/backend_train/utt2num_frames"
    held_out = map(format_rspecifier, ["tv_held_out", "lbv_held_out"])
    run_program("steps/train_fusion.py", frames, "--systems=tv lbv", DEVELOPMENT[0], "fusion.h5", *held_out)
    apply_command = ["steps/apply_fusion.py", "fusion.h5", "data/test_sets/eval/utt2spk"]
    run_program(*apply_command, "fused", format_rspecifier("tv_test"), format_rspecifier("lbv_test"))
    run_program(*apply_command, "alone", format_rspecifier("tv_test"), "--systems=tv")
    fused, single_system = read_scores("fused/scores.tsv"), read_scores(format_rspecifier("alone"))
    assert fused.utterances == single_system.utterances == list(read_table(experiment / "data/test_sets/eval/utt2spk"))
    assert not fused.values[0].any()
    np.testing.assert_allclose(fused.values[1], single_system.values[1], atol=1e-5)
    labels = np.arange(60) // 20
    assert compute_accuracy(fused.values, labels) > max(0.9, compute_accuracy(single_system.values, labels))
    assert "--systems" in run_program(*apply_command, "wrong", format_rspecifier("tv_test"), fails=True).stderr

    import_script = "import sys, pylbv.backends.backend, pylbv.fusion.fusion; print(*sys.modules)"
    assert not {"scipy", "sklearn"} & set(
        subprocess.check_output([sys.executable, "-c", import_script], text=True).split()
    )


def test_train_backend_matches_columns_ignoring_case(experiment, caplog):
    utt2target, utt2spk = (read_table(experiment / path) for path in DEVELOPMENT)
    table = read_scores("classifiers/tv/backend_train")
    upper_case = ScoreTable(table.utterances, [name.upper() for name in table.languages], table.values)
    options = BackendOptions(backend="gb", score_norm="z")
    development = DevelopmentSet({"lower": table, "upper": upper_case}, utt2target, utt2spk)
    expected, actual = (development.train_backend(name, options)[1] for name in development.tables)
    np.testing.assert_array_equal(actual.values, expected.values)
    warn_of_targets_without_columns(upper_case.languages, actual.languages, None)
    assert "No score column" not in caplog.text


def test_filter_development_writes_subset_of_labels(experiment, run_program):
    sources = [format_rspecifier(f"classifiers/{name}/backend_train") for name in ("tv", "lbv")]
    run_program("steps/filter_development.py", "--filter-share=0.1", *DEVELOPMENT, "kept", *sources)
    kept, all_labels = read_table(experiment / "kept"), read_table(experiment / DEVELOPMENT[0])
    assert len(kept) == 54
    assert kept.items() < all_labels.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [("000 tha", "no development utterance of tha"), ("stranger language000", "no speaker for stranger")],
)
def test_train_backend_step_names_inconsistent_labels(line, message, experiment, run_program):
    path = experiment / DEVELOPMENT[0]
    path.write_text("\n".join([line, *path.read_text().splitlines()[1:]]))
    arguments = [
        format_rspecifier("classifiers/tv/backend_train"),
        *DEVELOPMENT,
        "backend.h5",
        "choice.txt",
        "held_out",
    ]
    assert message in run_program("steps/train_backend.py", *arguments, fails=True).stderr


def test_study_backends_writes_table_and_five_figures(experiment, run_program):
    result = run_program("steps/study_backends.py", "--shrinkage=false", "--condition=30", experiment)
    rows = [line.split() for line in (experiment / "study/table1.txt").read_text().splitlines()[2:]]
    assert [row[0] for row in rows] == ["tv", "lbv", "fused"]
    assert float(rows[2][1]) < float(rows[0][1]) < 25
    assert "eval, 30" in result.stdout
    assert len(list(experiment.glob("study/*.png"))) == 5
    assert all(is_replaceable(Output(file, "plot")) for file in experiment.glob("study/*.png"))
    assert "all, 3, 30" in run_program("steps/study_backends.py", "--condition=10", experiment, fails=True).stderr


@pytest.mark.parametrize(("plot", "panel_count"), [(_plot_cmxe_by_normalisation, 3), (_plot_costs_by_filtering, 6)])
def test_study_figures_3_and_4_show_each_subsystem(experiment, plot, panel_count):
    study = read_study(experiment, None, "all", unregularised=True)
    figure = Figure()
    plot(study, figure)
    assert len(figure.axes) == panel_count
    last_panel = figure.axes[-1]
    plotted = {value for dots in last_panel.collections for value in dots.get_offsets()[:, 1].tolist()}
    plotted |= {value for line in last_panel.lines for value in line.get_ydata()}
    assert {study.compute_result(Configuration("dgb", "zt"), name).cmxe for name in ("tv", "lbv", "fused")} <= plotted
