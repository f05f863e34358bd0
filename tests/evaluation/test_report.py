import json
import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from pylbv.base.tables import write_table
from pylbv.data.readers.scores import ScoreTable, write_scores
from pylbv.evaluation.key import Key
from pylbv.evaluation.matched_key import match_key
from pylbv.evaluation.report.details import Section, build_details
from pylbv.evaluation.report.formatting import format_significance
from pylbv.evaluation.report.page import ExperimentMetadata, write_html_report
from pylbv.evaluation.report.plots import format_det_axes, plot_det_curve
from pylbv.evaluation.report.wang import add_wang_figures
from pylbv.metrics.options import EvaluationOptions
from pylbv.metrics.summary import evaluate_conditions

LANGUAGES = ["<i>de", "en", r"nl$\x$"]  # must not be parsed as HTML or mathtext
SYSTEMS = {"tv": 0.5, "lbv": 2.0, "fused": 2.5}  # the score margin of the true language


@pytest.fixture(scope="module")
def experiment(tmp_path_factory, run_program):
    """Return an experiment directory with the results of a labelled and an unlabelled test set."""
    exp = tmp_path_factory.mktemp("an experiment")
    labels, utterances = np.arange(120) % 3, [f"u{number:03}" for number in range(120)]
    noise = np.random.default_rng(0).normal(size=(120, 3))
    write_table(exp / "lang2branch", dict(zip(LANGUAGES, ["one", "two", "one"], strict=True)))
    key = {utterance: LANGUAGES[label] for utterance, label in zip(utterances[:-1], labels, strict=False)}
    for name, targets in {"eval.v1": key | {"u118": "unheard"}, "blind": {}}.items():
        write_table(exp / name / "utt2target", targets)
        write_table(exp / name / "utt2spk", {utterance: utterance[-1] for utterance in utterances})
        write_table(exp / name / "utt2condition", {utterance: 3 if utterance < "u060" else 30 for utterance in targets})
        for system, margin in SYSTEMS.items():
            write_scores(exp / system / name, ScoreTable(utterances, LANGUAGES, noise + margin * np.eye(3)[labels]))
        scores = [exp / system / name for system in SYSTEMS]
        results = exp / "results" / f"{name}.json"
        process = run_program("steps/evaluate.py", "--branch-map", exp / "lang2branch", exp / name, results, *scores)
        assert ("unheard" in process.stderr) == bool(targets)
    return exp


def test_evaluate_writes_metrics_by_system_and_condition(experiment):
    results = json.loads((experiment / "results" / "eval.v1.json").read_text())
    assert list(results) == list(SYSTEMS)
    assert {name: metrics["utterances"] for name, metrics in results["tv"].items()} == {"all": 118, "30": 58, "3": 60}
    lbv = results["lbv"]["all"]
    assert lbv["eer_low"] < lbv["eer"] < lbv["eer_high"] < results["tv"]["all"]["eer"]
    assert json.loads((experiment / "results" / "blind.json").read_text()) == {}


def test_evaluate_writes_table_within_terminal_width(experiment):
    text = (experiment / "results" / "eval.v1.txt").read_text()
    assert max(map(len, text.splitlines())) <= 110
    lbv = json.loads((experiment / "results" / "eval.v1.json").read_text())["lbv"]["all"]
    assert ["lbv", f"{lbv['cprimary']:.4f}", f"{100 * lbv['branch_cavg']:.2f}"] in map(str.split, text.splitlines())
    assert "1 of other languages excluded" in text
    assert "LBV is significantly better" in text


@pytest.fixture
def skip_plots(monkeypatch):
    """Draw no plots, which take most of an evaluation's time."""
    monkeypatch.setattr("pylbv.evaluation.report.plots.render_plots", lambda systems, details: {})


@pytest.mark.usefixtures("skip_plots")
def test_evaluate_names_equal_systems_by_experiment(experiment, run_step, tmp_path):
    scores = [
        shutil.copytree(experiment / system / "eval.v1", tmp_path / name / "scores/lbv/set")
        for system, name in {"tv": "backend_1_plain", "lbv": "backend_2_plain"}.items()
    ]
    run_step("evaluate.py", experiment / "eval.v1", tmp_path / "set.json", *scores)
    results = json.loads((tmp_path / "set.json").read_text())
    assert list(results) == ["backend_1_plain/lbv", "backend_2_plain/lbv"]
    assert results["backend_2_plain/lbv"]["all"]["eer"] < results["backend_1_plain/lbv"]["all"]["eer"]
    text = (tmp_path / "set.txt").read_text()
    assert "backend_1" in text and "backend_2" in text


@pytest.mark.usefixtures("skip_plots")
def test_evaluate_shows_single_system_once_and_keeps_fused_key(experiment, run_step, tmp_path):
    scores = [shutil.copytree(experiment / "tv" / "eval.v1", tmp_path / name / "set") for name in ("tv", "fused")]
    run_step("evaluate.py", experiment / "eval.v1", tmp_path / "set.json", *scores)
    results = json.loads((tmp_path / "set.json").read_text())
    assert list(results) == ["tv", "fused"]
    assert results["tv"] == results["fused"]
    assert "fused" not in (tmp_path / "set.txt").read_text() + (tmp_path / "set" / "details.json").read_text()


def test_evaluate_orders_confusion_matrix_by_branch(experiment):
    confusion = json.loads((experiment / "results" / "eval.v1" / "details.json").read_text())["confusion"]
    assert confusion["classes"] == [LANGUAGES[0], LANGUAGES[2], LANGUAGES[1]]
    assert np.sum(confusion["counts"], axis=1).tolist() == [40, 39, 39]


def test_write_report_is_self_contained_and_escapes_names(experiment, run_program, monkeypatch):
    monkeypatch.chdir(experiment)
    write_table(experiment / "features" / "train" / "skipped", {"t1": "no <speech>"})
    write_table(experiment / "features" / "test_sets" / "blind" / "skipped", {"u007": "too short"})
    write_table(experiment / "features" / "test_sets" / "old" / "skipped", {"stale": "too short"})
    write_table(experiment / "features" / "dev1" / "skipped", {"stale": "too short"})
    write_table(experiment / "backends" / "tv" / "choice.txt", {"gmb": "with T-norm"})
    (experiment / "settings.conf").write_text("--num-gauss=64\n")
    options = ["--settings=settings.conf", "--features=features", "--backends=backends", "--note=Synthetic <speech>"]
    run_program("steps/write_report.py", *options, "--sets=train", "report.html", "results/eval.v1", "results/blind")

    page = (experiment / "report.html").read_text()
    for text in ["&lt;i&gt;de", "no &lt;speech&gt;", "Synthetic &lt;", "u007", "gmb with T-norm", "--num-gauss=64"]:
        assert text in page
    assert not re.search("<i>|<speech>|<script|stale", page)
    assert "not evaluated" in page
    assert "Bold pairs" in page
    assert page.count("data:image/png") == 5
    assert set(re.findall('(?:src|href)="(#|data:|.)', page)) == {"#", "data:"}
    paper_section = page[page.index('<details open class="paper">') :].partition("</details>")[0]
    assert re.findall(r"<h3>((?:Table|Figure) \d)", paper_section) == ["Table 2", "Figure 3"]
    metrics = json.loads((experiment / "results" / "eval.v1.json").read_text())["lbv"]["30"]
    assert all(f">{metrics[name]:.4f}<" in paper_section for name in ("min_n_cavg", "act_n_cavg", "act_f_cavg"))


def test_write_report_mentions_bold_pairs_only_with_branches(experiment, run_step, tmp_path):
    results = shutil.copytree(experiment / "results" / "eval.v1", tmp_path / "eval.v1")
    details = results / "details.json"
    details.write_text(re.sub(r'("same_branch": ?)true', r"\1false", details.read_text()))
    run_step("write_report.py", tmp_path / "report.html", results)
    page = (tmp_path / "report.html").read_text()
    assert "Worst pairs" in page and "Bold pairs" not in page


LABELS = np.arange(160) % 4
NOISE = np.random.default_rng(0).normal(size=(160, 4))
TARGETS = np.eye(4)[LABELS]


def evaluate_scores(scores_by_system, branches=None):
    """Return the matched key and summaries for LABELS. Even blocks of 4 rows are 30 s long, and odd ones 3 s."""
    ids = [f"u{row:03}" for row in range(len(LABELS))]
    conditions = {utterance: "3" if row // 4 % 2 else "30" for row, utterance in enumerate(ids)}
    key = Key({utterance: "abcd"[label] for utterance, label in zip(ids, LABELS, strict=True)}, {}, conditions)
    matched_key = match_key(key, list("abcd"), branches or {})
    return matched_key, {
        name: evaluate_conditions(scores, matched_key.truth, EvaluationOptions())
        for name, scores in scores_by_system.items()
    }


@pytest.mark.parametrize("scores", [NOISE - TARGETS, 0 * NOISE, NOISE], ids=["inverted", "constant", "random"])
@pytest.mark.parametrize(("failed", "working"), [("tv", "lbv"), ("lbv", "tv")])
def test_format_significance_gives_no_verdict_on_system_at_chance(scores, failed, working):
    details = build_details("set", *evaluate_scores({failed: scores, working: NOISE + 3 * TARGETS}))
    verdicts = {format_significance(row) for row in details["comparison"]}
    assert verdicts == {f"no verdict ({failed.upper()} no better than chance)"}


def test_confusion_matrix_counts_tied_utterances_separately(tmp_path):
    scores = TARGETS.copy()
    scores[[0, 4, 1]] = 0
    details = build_details("set", *evaluate_scores({"tv": scores}))
    assert details["confusion"]["counts"] == np.diag([38, 39, 40, 40]).tolist()
    write_html_report(tmp_path / "page.html", [Section(details, {"calibration.png": b""})], ExperimentMetadata())
    page = (tmp_path / "page.html").read_text()
    assert re.findall('title="(.) as no decision: (.*?)"', page) == [("a", "2 of 40"), ("b", "1 of 40")]


@pytest.mark.parametrize("scores", [9 * TARGETS, -9 * TARGETS, 0 * NOISE, NOISE + TARGETS])
def test_plot_det_curve_keeps_decision_marker_within_axes(scores):
    trials = evaluate_scores({"tv": scores})[1]["tv"]["30"].trials
    axes = Figure().add_subplot()
    format_det_axes(axes, [trials])
    plot_det_curve(axes, trials, {"color": "black", "marker": "o"})
    (marker,) = (line for line in axes.lines if line.get_marker() == "o")
    assert axes.viewLim.contains(*marker.get_xydata()[0])


def test_add_wang_figures_ranks_same_branch_pairs_at_30_seconds():
    scores = 9 * TARGETS
    scores[2::8] = scores[3::8] = [0, 0, 9, 9]  # at 30 s, c and d are indistinguishable
    scores[4::8] = scores[5::8] = scores[6::8] = [9, 9, 9, 0]  # at 3 s, a, b and c are
    branches = {"a": "one", "b": "one", "c": "two", "d": "two"}
    matched_key, systems = evaluate_scores({"tv": scores, "lbv": 9 * TARGETS}, branches)
    pairs = add_wang_figures(Section({}, {}), matched_key, systems, "30").details["wang"]["pairs"]
    assert [(*pair["languages"], pair["min_dcf"]["tv"]["30"], pair["min_dcf"]["tv"]["3"]) for pair in pairs] == [
        ("c", "d", 0.5, 0),
        ("a", "b", 0, 0.5),
    ]
