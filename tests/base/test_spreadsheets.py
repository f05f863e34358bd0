from pathlib import Path

from pylbv.base.delimited import escape_formulas
from pylbv.evaluation.report.text import align_columns


def test_escape_formulas_quotes_formulas_and_keeps_numbers():
    (row,) = escape_formulas([["=1+1", " @A1", "+44", "-1+1", "-0.5", "-", "a=b", ""]])
    assert row == ["'=1+1", "' @A1", "'+44", "'-1+1", "-0.5", "-", "a=b", ""]


def test_aligned_table_escapes_formulas_when_redirected(capsys):
    assert align_columns([["=1+1", "+2.0"]], text_column_count=1) == ["'=1+1  +2.0"]


def test_export_nist_escapes_decisions_but_keeps_nist_ids(run_program, tmp_path):
    scores = Path(tmp_path, "scores.tsv")
    scores.write_text("segmentid\t=a\tb\n=1+1\t3\t0\n")
    decisions = run_program("local/export_nist.py", "--format=decisions", scores, "/dev/stdout").stdout
    assert decisions.splitlines()[1].split("\t") == ["'=1+1", "'=a", "0.952574", "'=a"]
    assert run_program("local/export_nist.py", "--format=pairs", scores, "/dev/stdout").stdout.startswith("=a b =1+1 ")
