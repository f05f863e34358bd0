import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylbv.data.readers.scores import ScoreTable, read_scores, write_scores
from pylbv.errors import InputError

TABLE = ScoreTable(["u1", "u2"], ["de", "en"], np.array([[1.5, -2], [0.25, 1000]]))


def assert_is_table(table):
    assert (table.utterances, table.languages) == (TABLE.utterances, TABLE.languages)
    np.testing.assert_array_equal(table.values, TABLE.values)


def read_score_text(directory, text, languages=None):
    (directory / "scores.csv").write_bytes(text.encode())
    (directory / "names").write_text(languages or "")
    return read_scores(str(directory / "scores.csv"), languages and directory / "names")


@pytest.mark.parametrize("source", ["{}", "{}/scores.ark", "{}/scores.scp", "{}/scores.tsv", "ark,s,cs:{}/scores.ark"])
def test_read_scores_reads_back_write_scores(tmp_path, source):
    write_scores(tmp_path, TABLE, tsv=True)
    assert_is_table(read_scores(source.format(tmp_path)))
    assert (tmp_path / "scores.tsv").read_text().startswith("segmentid\tde\ten\nu1\t1.500000\t-2.000000\n")


def test_score_table_select_uses_names():
    assert TABLE.select(["u2", "u1"], ["en"]).values.tolist() == [[1000], [-2]]
    with pytest.raises(InputError, match="utterance u3"):
        TABLE.select(["u1", "u3"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSegment ID,de,en\r\n\r\nu1,1.5,-2\r\nu2,.25,1e3\r\n,,\r\n",
        'Scores;;\n\n"utt";"de";"en";\nu1;1,5;\N{MINUS SIGN}2;\nu2;0,25;1000;\n',
        "# by a colleague\n  clip   de  en\n  u1  1.5\t-2\n  u2  0.25  1000",
        "de en\nu1 1.5 -2\nu2 0.25 1000\n",
        ",segmentid,de,en\n0,u1,1.5,-2\n1,u2,0.25,1000\n",
        "de\ten\tsegmentid\n1.5\t-2\tu1\n0.25\t1000\tu2\n",
    ],
)
def test_read_scores_accepts_spreadsheet_variants(tmp_path, text):
    assert_is_table(read_score_text(tmp_path, text))


@pytest.mark.parametrize("languages", ["de\nen\n", "en 1\nde 0\n", "de 1\nen 2\n"])
def test_read_scores_names_headerless_columns_from_list(tmp_path, languages):
    assert_is_table(read_score_text(tmp_path, "u1,1.5,-2\nu2,0.25,1000\n", languages))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,de,en\n", "no scores"),
        ("u1,1,2\nu2,3,4\n", ":1: no header.*--languages"),
        ("u1 [ 1 2 ]\n", "name it as ark:"),
        ("id,de,en\nu1,1,2\nu2,3\n", ":3: expected an utterance and 2 scores"),
        ("id,de,en\nu1,1\nu2,3\nu3,4\n", ":2: expected an utterance and 2 scores"),
        ("id,de,en\nu1,1,2\nu1,3,4\n", ":3: 'u1' is also on line 2"),
        ("id,de,de\nu1,1,2\n", "more than one column is named de"),
        ("id,de,en\nu1,1,nan\n", ":2: the score for en is 'nan'"),
        ("id,de,en\nu1,-inf,2\n", ":2: the score for de is '-inf'"),
        ("id,de,en\nu1,1e300,2\n", "below 1e38"),
        ("id,de,en\nu1,n/a,2\nu2,1,2\n", ":2: the score for de is 'n/a'"),
        ("id,de,en\nu1,1,2\nu2,3,4,5\n", ":3: expected an utterance and 2 scores"),
        *((f"id,de,en\nu1,1.5,{cell}\n", f"the score for en is '{cell}'") for cell in ("#N/A", "#DIV/0!", "NA")),
        ("id\tde\ten\nu1\t1,234\t0.5\n", "the score for de is '1,234'"),
    ],
)
def test_read_scores_rejects_invalid_table(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_score_text(tmp_path, text)


def test_read_scores_requires_name_for_each_archive_column(tmp_path):
    write_scores(tmp_path, TABLE)
    (tmp_path / "languages").write_text("de\nen\nfr\n")
    with pytest.raises(InputError, match=r"2 scores an utterance but .* 3 languages"):
        read_scores(str(tmp_path))
    (tmp_path / "languages").unlink()
    with pytest.raises(InputError, match="nothing names its columns"):
        read_scores(str(tmp_path))


TOKENS = [*'\t,; "#\n\n\r\0[', "id", "de", "en", "u1", "1", "-2.5", "nan", "²", "id,de,en\n", "u2,1,2\n"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(tokens=st.lists(st.sampled_from(TOKENS), max_size=25), languages=st.sampled_from([None, "de\nen", "\n"]))
def test_read_scores_returns_table_or_input_error_for_any_text(tmp_path_factory, tokens, languages):
    with contextlib.suppress(InputError):
        table = read_score_text(tmp_path_factory.getbasetemp(), "".join(tokens), languages)
        assert table.values.shape == (len(set(table.utterances)), len(set(table.languages)))
        assert table.values.size
        assert np.isfinite(table.values).all()


@pytest.mark.parametrize("output", ["ark,t:-", "ark,scp:out/a.ark,out/a.scp"])
def test_write_scores_rejects_wspecifier(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="name a directory"):
        write_scores(Path(output), ScoreTable(["u"], ["a", "b"], np.zeros((1, 2))))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("id,truth,de,en\nu1,de,1.5,-2\nu2,en,0.25,1000\n", "truth"),
        ('id,de,en,checked by\nu1,1.5,-2\nu2,0.25,1000,"Jo, twice"\n', "checked by"),
        ("id,de,en,Remarks\nu1,1.5,-2,\nu2,0.25,1000,\n", "Remarks"),
        ("clip;de;en;notes\nu1;1,5;-2;noisy\nu2;0,25;1000;3\n", "notes"),
    ],
)
def test_read_scores_skips_remark_column_with_warning(tmp_path, caplog, text, skipped):
    assert_is_table(read_score_text(tmp_path, text))
    assert f"hold no scores: {skipped}" in caplog.text


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(("last", "name", "score"), [("c 5 6", "c", 6), ("# 5 6", "#", 6), ('"c" 5 1_0', "c", 10)])
def test_read_scores_accepts_numeric_language_names(tmp_path, delimiter, last, name, score):
    table = read_score_text(tmp_path, f"segmentid nan 1\na -1.5 2e3\n{last}\n".replace(" ", delimiter))
    assert (table.utterances, table.languages) == (["a", name], ["nan", "1"])
    assert table.values.tolist() == [[-1.5, 2000], [5, score]]


def test_read_scores_parses_written_tsv_without_general_parser(tmp_path, monkeypatch):
    write_scores(tmp_path, TABLE, tsv=True)
    monkeypatch.delattr("pylbv.base.delimited.read_table_rows")
    assert_is_table(read_scores(str(tmp_path / "scores.tsv")))


@pytest.mark.parametrize("row", ["u1\t1\t2", "u2\t1", "u2\t1\t2\t3", "u2\tnan\t2", "u2\t1e99\t2", "\t1\t2"])
def test_read_scores_names_invalid_line_of_tsv(tmp_path, row):
    (tmp_path / "s.tsv").write_text(f"segmentid\tde\ten\nu1\t1\t2\n{row}\nu3\t1\t2\n")
    with pytest.raises(InputError, match=r"s\.tsv:3: "):
        read_scores(str(tmp_path / "s.tsv"))
