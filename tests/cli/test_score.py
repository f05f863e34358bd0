import json

import pytest

from pylbv import __version__
from pylbv.cli.main import main

SCORES = "segmentid,de,en,nl\na,4,0,0\nb,0,4,0\nc,0,0,4\nd,4,0,0\n"
KEY = "segmentid,language,duration\na,de,30\nb,en,30\nc,nl,3\nd,nl,3\n"


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Return a function that runs `pylbv score`, checks its exit status and returns its captured output."""
    monkeypatch.chdir(tmp_path)

    def run(*options, scores=SCORES, key=KEY, status=0):
        (tmp_path / "scores.csv").write_text(scores)
        (tmp_path / "key.csv").write_text(key)
        assert main(["score", "scores.csv", "key.csv", *options]) == status
        return capsys.readouterr()

    return run


def test_score_reports_metrics_by_duration(score):
    metrics = json.loads(score("--json").out)
    assert {name: values["accuracy"] for name, values in metrics.items()} == {"all": 0.75, "30": 1, "3": 0.5}
    assert metrics["all"]["cavg"] == pytest.approx((0.5 * 0.5 + 0.25 * 0.5) / 3)
    assert metrics["all"]["act_f_cavg"] == pytest.approx((0 + 0.25 + 0.125) / 3)
    assert metrics["3"]["act_f_cavg"] is None
    assert ["Accuracy", "%", "75.00", "100.00", "50.00"] in map(str.split, score().out.splitlines())


def test_score_ignores_row_and_column_order(score):
    shuffled = "segmentid,nl,de,en\nd,0,4,0\nb,0,0,4\na,0,4,0\nc,4,0,0\n"
    assert score("--json", scores=shuffled).out == score("--json").out


def test_score_applies_branch_map_and_durations_and_writes_report(score, tmp_path):
    (tmp_path / "map").write_text("de one\nnl one\nen two\n")
    (tmp_path / "utt2dur").write_text("a 9.1\nb 2.2\nc 11.5\nd 12\n")
    output = score("--json", "--branch-map=map", "--durations=utt2dur", "--plots=plots", "--report=page.html")
    metrics = json.loads(output.out)
    assert (metrics["all"]["branch_cavg"], metrics["10"]["utterances"]) == (0.25, 3)
    assert (tmp_path / "plots" / "det.png").read_bytes().startswith(b"\x89PNG")
    assert "75.00" in (tmp_path / "page.html").read_text()


def test_score_reports_utterances_missing_from_key_or_scores(score):
    assert "1 of the key's 5 utterances: e;" in score(key=KEY + "e,de,3\n", status=1).err
    assert "not in the key, and do not count: e" in score(scores=SCORES + "e,0,0,0\n").err
    assert "no language of key.csv" in score(key="a xx\n", status=1).err


def test_score_applies_merge_dialects_and_target_map(score, tmp_path):
    dialects = KEY.replace(",de,", ",de.swiss,").replace(",en,", ",en.indian,")
    assert score("--json", "--merge-dialects", key=dialects).out == score("--json").out
    (tmp_path / "map").write_text("# a comment\nflemish nl\nDE,de\nlatin -\n")
    aliased_key = KEY.replace(",de,", ",de.swiss,").replace("c,nl", "c,Flemish")
    assert score("--json", "--target-map=map", key=aliased_key).out == score("--json").out
    assert "no scores: latin" in score("--target-map=map", key=aliased_key + "e,latin,3\n").err


def test_main_prints_help_and_version_and_suggests_command(capsys):
    assert (main(["--help"]), main(["--version"]), main(["scor"])) == (0, 0, 1)
    output = capsys.readouterr()
    assert "Evaluate any system's language scores" in output.out
    assert __version__ in output.out
    assert "maybe you meant 'score'?" in output.err


@pytest.mark.parametrize("id_heading", ["segmentid", "clip", ""])
@pytest.mark.parametrize("languages", ["nan eng", "1 eng", "nan 1", "inf NaN", "1e3 eng"])
def test_score_accepts_numeric_language_names(id_heading, languages, tmp_path, capsys):
    first, second = languages.split()
    rows = f"{id_heading}\t{first}\t{second}\nu1\t1.5\t0\nu2\t0\t2.5\nu3\t1\t2\nu4\t0\t1\n"
    (tmp_path / "scores.tsv").write_text(rows)
    (tmp_path / "key").write_text(f"u1 {first}\nu2 {second}\nu3 {first}\nu4 {second}\n")
    assert main(["score", str(tmp_path / "scores.tsv"), str(tmp_path / "key"), "--json", "--intervals=false"]) == 0
    assert json.loads(capsys.readouterr().out)["all"]["accuracy"] == 0.75
