import json
from pathlib import Path

import numpy as np
import pytest

from pylbv.cli.main import main
from pylbv.data.readers.scores import ScoreTable, write_scores

LANGUAGES = ["de", "en", "nl"]
LABELS = np.arange(300) % 3
UTTERANCES = [f"u{number:03}" for number in range(300)]
NOISE = np.random.default_rng(0).normal(size=(300, 3))
MARGINS = {"a/tv": 1, "a/lbv": 1.3, "a/fused": 1.4, "b/tv": 1, "b/lbv": 1.6, "b/fused": 1.5}


def build_scores(margin):
    return NOISE + margin * np.eye(3)[LABELS]


@pytest.fixture
def pylbv(tmp_path, monkeypatch, capsys):
    """Write a key and the experiments a and b, and return a function that runs a command and returns its output."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{key},{LANGUAGES[label]},s{key[1:3]}\n" for key, label in zip(UTTERANCES, LABELS, strict=True)]
    Path("test.csv").write_text("segmentid,language,speaker\n" + "".join(rows))
    for name, margin in MARGINS.items():
        directory = Path(name.replace("/", "/scores/"), "test")
        write_scores(directory, ScoreTable(UTTERANCES, LANGUAGES, build_scores(margin)), tsv=True)

    def run(command, status=0):
        assert main(command.split()) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def test_compare_pairs_each_system_with_its_baseline(pylbv):
    result = json.loads(pylbv("compare test.csv a b --json"))
    assert list(result["systems"]) == list(MARGINS)
    assert result["systems"]["b/lbv"] == json.loads(pylbv("score b/scores/lbv/test test.csv --json"))
    rows = {row["system"]: row for row in result["differences"] if row["metric"] == "accuracy"}
    assert [row["baseline"] for row in rows.values()] == ["a/tv", "a/tv", "a/tv", "a/lbv", "a/fused"]
    assert [rows["b/tv"][field] for field in ("difference", "low", "high", "p_value")] == [0, 0, 0, 1]

    old, new = (build_scores(MARGINS[name]).argmax(axis=1) == LABELS for name in ("a/lbv", "b/lbv"))
    by_speaker = (new.astype(int) - old).reshape(30, 10).mean(axis=1)
    assert rows["b/lbv"]["difference"] == pytest.approx(by_speaker.mean())
    assert rows["b/lbv"]["high"] - rows["b/lbv"]["low"] == pytest.approx(
        2 * 1.96 * by_speaker.std() / 30**0.5, rel=0.15
    )


def test_compare_prints_tables_and_writes_det_plot(pylbv):
    Path("map").write_text("de one\nnl one\nen two\n")
    text = pylbv("compare test.csv a/scores/lbv/test/scores.tsv scp:b/scores/lbv/test/scores.scp --plots=plots")
    assert "Cprimary" in text and "Within-branch" not in text
    assert next(line for line in text.splitlines() if line.split()[1:3] == ["b/lbv", "a/lbv"]).count("*") == 4
    assert Path("plots/det.png").read_bytes().startswith(b"\x89PNG")
    text = pylbv("compare test.csv a --branch-map=map --intervals=false")
    assert "Within-branch Cavg" in text and "(" not in text


def test_compare_gives_no_verdict_on_a_system_below_chance(pylbv):
    write_scores(Path("inverted"), ScoreTable(UTTERANCES, LANGUAGES, build_scores(-1)))
    text = pylbv("compare test.csv inverted a/scores/lbv/test")
    assert (text.count(")!"), text.count(")*")) == (4, 0)
    assert "no verdict" in text


def test_compare_replaces_no_foreign_file(pylbv):
    Path("notes.html").write_text("mine")
    assert "--force" in pylbv("compare test.csv a --report=notes.html", status=1)
    assert "also an input" in pylbv("compare test.csv a --report=test.csv --force", status=1)


def test_compare_joins_rows_and_columns_by_name(pylbv):
    table = ScoreTable([f"{key}.wav" for key in UTTERANCES], ["German", "EN", "nl"], build_scores(1))
    write_scores(Path("theirs"), table.select(table.utterances[::-1], table.languages[::-1]))
    result = json.loads(pylbv("compare test.csv a/scores/tv/test theirs --json"))
    assert result["systems"]["theirs"] == result["systems"]["tv"]


def test_compare_selects_test_set_named_like_key(pylbv):
    write_scores(Path("a/scores/tv/other"), ScoreTable(UTTERANCES, LANGUAGES, NOISE))
    assert list(json.loads(pylbv("compare test.csv a --json"))["systems"]) == ["tv", "lbv", "fused"]
    Path("test.csv").rename("key.csv")
    assert "has the test sets other, test" in pylbv("compare key.csv a", status=1)


def test_compare_rejects_incomparable_scores(pylbv):
    write_scores(Path("wide"), ScoreTable(UTTERANCES, [*LANGUAGES, "fr"], np.zeros((300, 4))))
    write_scores(Path("short"), ScoreTable(UTTERANCES[1:], LANGUAGES, NOISE[1:]))
    assert "differ in the languages fr" in pylbv("compare test.csv a/scores/tv/test wide", status=1)
    assert "short has no scores for 1" in pylbv("compare test.csv a/scores/tv/test short", status=1)
    assert "given twice" in pylbv("compare test.csv a a", status=1)
    assert "only one system" in pylbv("compare test.csv wide", status=1)


def test_compare_rejects_id_that_is_ambiguous_with_excluded_utterance(pylbv):
    """The scores of u000 may be those of either file, although the French one is not evaluated."""
    key = Path("test.csv").read_text().replace("u000,", "de/u000.wav,")
    Path("test.csv").write_text(key + "fr/u000.wav,fr,s99\n")
    assert "has no scores for 1" in pylbv("compare test.csv a", status=1)
