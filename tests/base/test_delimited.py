import csv
import random

import pytest

from pylbv.base.delimited import open_table, read_table_rows

TOKENS = [*",;|\t\"\n #'\\", '""', "# ", "word", "語", "1.5", "\u2028"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;|\t")
def test_open_table_reads_back_what_csv_writes(tmp_path, delimiter, quoting):
    generator = random.Random(0)
    for _ in range(60):
        width = generator.randint(2, 5)
        rows = [["".join(generator.choices(TOKENS, k=generator.randrange(6))) for _ in range(width)] for _ in range(8)]
        path_column = generator.randrange(width)
        for index, row in enumerate(rows):
            row[path_column] = f"{generator.choice(TOKENS)}{index}.wav" if index else "path"
        with (tmp_path / "table").open("w", encoding=generator.choice(["utf-8", "utf-8-sig"]), newline="") as file:
            csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
        parsed = list(open_table(tmp_path / "table", ["path"], has_header=True)[0])
        padded = [row.cells + [""] * (width - len(row.cells)) for row in parsed]
        assert padded == [[cell.strip() for cell in row] for row in rows]
        assert not any(row.error for row in parsed)
        assert parsed[-1].line == len(rows) + sum(cell.count("\n") for row in rows[:-1] for cell in row)


def test_read_table_rows_reads_cell_over_default_csv_limit(tmp_path):
    (tmp_path / "table").write_text(f"id,text\na,{'x' * 200_000}\n")
    assert len(read_table_rows(tmp_path / "table")[0][1].cells[1]) == 200_000


def test_read_table_rows_warns_of_comment_that_may_be_row(tmp_path, caplog):
    (tmp_path / "table").write_text("# plain comment\n# 1 hit,de\nu2,en\n")
    assert read_table_rows(tmp_path / "table") == ([(3, ["u2", "en"], "")], ",")
    assert [message.removeprefix(str(tmp_path))[:31] for message in caplog.messages] == [
        "/table:2: skipped as a comment;"
    ]


def test_read_table_rows_reads_wrapped_cell_that_ends_like_file_name(tmp_path):
    (tmp_path / "table").write_text('file,text,language\na.wav,"visit\nexample.com",en\n')
    assert read_table_rows(tmp_path / "table")[0][1:] == [(2, ["a.wav", "visit\nexample.com", "en"], "")]
