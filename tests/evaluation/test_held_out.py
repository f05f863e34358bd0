import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from pylbv.audio.source import Segment
from pylbv.backends.options import BackendOptions
from pylbv.base.model_file import save_model
from pylbv.base.tables import write_table
from pylbv.data.readers.scores import ScoreTable, write_scores
from pylbv.evaluation.held_out.mislabelled import (
    SuspectLabel,
    compute_mislabel_probabilities,
    find_suspect_labels,
    group_suspects_by_file,
)
from pylbv.evaluation.held_out.scores import LabelledData, SystemScores, cross_validate_calibration
from pylbv.evaluation.held_out.summary import format_data_size_warning
from pylbv.fusion.development import DevelopmentSet

LANGUAGES = ["<i>de", "en", "nl"]


def sample_scores(true_labels, separation, class_count):
    """Return exactly calibrated scores: log-likelihoods of unit Gaussians whose means are scaled by `separation`."""
    return separation * (
        np.random.default_rng(0).normal(size=(len(true_labels), class_count))
        + separation * np.eye(class_count)[true_labels]
    )


@pytest.mark.parametrize("score_scale", [1, 0.4])
def test_compute_mislabel_probabilities_approximates_posterior_with_known_error_rate(score_scale):
    true_labels = np.arange(2000) % 5
    labels, scores = (
        np.where(np.arange(2000) < 100, (true_labels + 1) % 5, true_labels),
        sample_scores(true_labels, 3, 5),
    )
    label_posteriors = np.exp(scores[np.arange(2000), labels]) / np.exp(scores).sum(axis=1)
    mislabel_likelihoods = 0.05 * (1 - label_posteriors) / 4
    expected = mislabel_likelihoods / (mislabel_likelihoods + 0.95 * label_posteriors)
    probabilities = compute_mislabel_probabilities(score_scale * scores, labels)
    assert np.abs(probabilities - expected).max() < 0.12
    assert probabilities.sum() == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("separation", [0, 1, 3])
def test_compute_mislabel_probabilities_does_not_flag_model_errors(separation):
    true_labels = np.arange(2000) % 5
    assert (compute_mislabel_probabilities(sample_scores(true_labels, separation, 5), true_labels) > 0.5).sum() <= 2


def test_find_suspect_labels_ignores_language_with_low_recall():
    true_labels, keys = np.arange(100) % 2, [f"u{number:02}" for number in range(100)]
    labels = {key: "nl" if key >= "u94" else LANGUAGES[label] for key, label in zip(keys, true_labels, strict=True)}
    suspects = find_suspect_labels(
        ScoreTable(keys, LANGUAGES, sample_scores(true_labels, 7, 3)), labels | {"u00": "en"}, []
    )
    assert [suspect.path for suspect in suspects] == ["u00"]


def test_group_suspects_by_file_merges_adjacent_time_ranges():
    spans = [("a.wav", 3, 10), ("a.wav", 0, 3), ("a.wav", 3700, -1), ("b.wav", 0, -1), ("c.wav", 61, 65, 1)]
    rows = group_suspects_by_file(
        [SuspectLabel("", path, Segment("", *span), "de", "nl", 0.9) for path, *span in spans]
    )
    assert [row["where"] for row in rows] == ["0:00-0:10, 1:01:40-end", "", "channel 1, 1:01-1:05"]


def test_cross_validate_calibration_holds_out_each_speaker():
    true_labels, keys = np.arange(60) % 3, [f"u{number:02}" for number in range(60)]
    labels = {key: LANGUAGES[label] for key, label in zip(keys, true_labels, strict=True)}
    data = LabelledData(labels, {key: f"s{number % 30}" for number, key in enumerate(keys)}, keys, [])
    table = ScoreTable(keys, LANGUAGES, sample_scores(true_labels, 1.5, 3))
    changed = replace(table, values=table.values + 9 * np.outer(np.arange(60) == 0, [0, 1, 0]))
    before, after = (
        cross_validate_calibration({"tv": SystemScores(scores, keys)}, data, None)["tv"].values
        for scores in (table, changed)
    )
    is_changed = np.abs(before - after).max(axis=1) > 1e-6
    assert not is_changed[30]  # same speaker as the changed utterance
    assert is_changed.sum() > 40


def run_cross_validation(run_step, exp, get_speaker, development_rows):
    """Run cross_validate.py and write_report.py in `exp`, and return the text of summary.txt.

    Of 120 well-separated utterances, the first two have a wrong label and the last has no scores.
    """
    true_labels, keys = np.arange(120) % 3, [f"u{number:03}" for number in range(120)]
    labels = {key: LANGUAGES[label] for key, label in zip(keys, true_labels, strict=True)} | {
        "u000": "en",
        "u001": "nl",
    }
    speakers = {key: get_speaker(number) for number, key in enumerate(keys)}
    for name, subset_keys in {"train": keys, "backend_train": keys[development_rows]}.items():
        write_table(exp / "data" / name / "utt2target", {key: labels[key] for key in subset_keys})
        write_table(exp / "data" / name / "utt2spk", {key: speakers[key] for key in subset_keys})
    write_table(exp / "data/train/utt2dur", dict.fromkeys(keys, 6))
    write_table(exp / "data/train/audio/wav.scp", {key: f"/a b/<{key}>.wav" for key in keys})
    write_table(exp / "data/train/audio/segments", {key: f"{key} {0 if key == 'u000' else 65} -1" for key in keys})
    table = ScoreTable(keys[:-1], LANGUAGES, sample_scores(true_labels, 7, 3)[:-1])
    development = DevelopmentSet({"tv": table}, {key: labels[key] for key in keys[development_rows]}, speakers)
    trained, held_out = development.train_backend("tv", BackendOptions(backend="gb", score_norm="none"))
    write_scores(exp / "classifier_scores", table)
    write_scores(exp / "held_out", held_out)
    save_model(exp / "backend.h5", trained.backend)
    paths = (exp / name for name in ("classifier_scores", "backend.h5", "held_out"))
    run_step("cross_validate.py", "--systems=tv", "--plots=false", exp / "data", exp / "out", *paths)
    run_step("write_report.py", "--cross-validation", exp / "out", exp / "report.html")
    return (exp / "out/summary.txt").read_text()


@pytest.mark.parametrize(("development_rows", "accuracy"), [(slice(None), "98.3%"), (slice(60, None), "100.0%")])
def test_cross_validate_lists_mislabelled_paths_with_or_without_dev(run_step, tmp_path, development_rows, accuracy):
    summary = run_cross_validation(run_step, tmp_path, lambda number: f"s{number}", development_rows)
    assert f"Cross-validated accuracy: {accuracy}" in summary
    assert "Not counted: 1 " in summary
    assert "/a b/<u000>.wav: labelled en, predicted <i>de" in summary
    assert "/a b/<u001>.wav at 1:05-end: labelled nl, predicted en" in summary
    assert "About 4 minutes per language is too little data for tv," in summary
    with (tmp_path / "out/mislabelled.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert {row["utterance"]: row["start"] for row in rows} == {"u000": "0.00", "u001": "65.00"}
    page = (tmp_path / "report.html").read_text()
    assert [text for text in ("&lt;u001&gt;.wav", "1:05-end", accuracy, "too little") if text not in page] == []
    assert [text for text in ("<u001>", "<i>", "fused") if text in page] == []


def test_cross_validate_excludes_single_speaker_languages(run_step, tmp_path):
    summary = run_cross_validation(
        run_step, tmp_path, lambda n: "only" if n == 1 or n % 3 == 2 else f"s{n}", slice(None)
    )
    assert "Not measured: nl." in summary
    assert json.loads((tmp_path / "out/details.json").read_text())["results"]["tv"]["all"]["languages"] == 2
    summary = run_cross_validation(run_step, tmp_path, lambda n: f"s{(n + (n < 2)) % 3}", slice(None))
    assert "Cross-validated accuracy: unknown" in summary
    assert "Accuracy: unknown" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("systems", "seconds", "expects_warning"),
    [("tv lbv", 1000, True), ("tv lbv", 4000, False), ("lbv neural", 1000, False), ("phone_en", 1000, False)],
)
def test_format_data_size_warning_applies_only_to_ivector_systems_without_encoder(
    tmp_path, systems, seconds, expects_warning
):
    write_table(tmp_path / "train/utt2target", {"a": "de", "b": "en"})
    write_table(tmp_path / "train/utt2dur", dict.fromkeys("ab", seconds))
    assert bool(format_data_size_warning(systems.split(), tmp_path)) == expects_warning
