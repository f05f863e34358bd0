import pytest

from pylbv.data.readers.scores import read_scores


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.csv").write_text("id,en,oos,de\nu2,0,0,0\nu1,1,9,3\n")
    (tmp_path / "utt2lang").write_text("u1 DE\nu2 en\n")


@pytest.mark.parametrize(
    ("options", "expected_lines"),
    [
        ("--format pairs", ["de en u1 L1 2.000000", "de en u2 L2 0.000000"]),
        (
            "--closed-set --key utt2lang --trials target",
            ["general_lr de closed_set u1 t 2.000000 de", "general_lr en closed_set u2 f 0.000000 en"],
        ),
        (
            "--key utt2lang --trials non-target",  # 1 - log(0.6 e^3 + 0.4 e^9)
            ["general_lr en open_set u1 f -7.087421 de", "general_lr de open_set u2 f 0.000000 en"],
        ),
        (
            "--format decisions --miss-cost 2",
            ["segmentid\tlanguage\tprobability\taccepted", "u1\toos\t0.997194\t", "u2\t\t0.333333\tde,en"],
        ),
    ],
)
def test_export_nist_writes_each_format(run_program, tmp_path, options, expected_lines):
    run_program("local/export_nist.py", *options.split(), "scores.csv", "out")
    assert (tmp_path / "out").read_text().splitlines() == expected_lines


@pytest.mark.parametrize(
    ("options", "expected_lines"),
    [
        ("--format scores --key key.tsv", ["segmentid\tafr-afr\tara-aeb\tara-arq", "u1\t1.000000\t2.000000\t4.000000"]),
        ("--format pairs --key key.tsv", ["afr-afr ara-arq u1 L2 -3.000000"]),
        (
            "--format decisions --key key.tsv",
            ["segmentid\tlanguage\tprobability\taccepted", "u1\tara-arq\t0.843795\tara-arq"],
        ),
        ("--codes key.tsv", ["general_lr afr-afr closed_set u1 f -2.433781"]),
        ("--codes key.tsv --key utt2lang --trials target", ["general_lr afr-afr closed_set u1 f -2.433781 afr-afr"]),
    ],
)
def test_export_nist_restores_codes_of_key(run_program, tmp_path, options, expected_lines):
    (tmp_path / "scores.csv").write_text("id,afrikaans,arabic_algerian,arabic_tunisian\nu1,1,4,2\n")
    (tmp_path / "key.tsv").write_text("segmentid\tlanguage_code\nu1\tafr-afr\nd2\tara-arq\nd3\tara-aeb\n")
    (tmp_path / "utt2lang").write_text("u1 afrikaans\n")
    run_program("local/export_nist.py", *options.split(), "scores.csv", "out")
    assert (tmp_path / "out").read_text().splitlines()[: len(expected_lines)] == expected_lines


def test_import_scores_keeps_listed_utterances_and_names_missing_ones(run_program, tmp_path):
    (tmp_path / "utt2spk").write_text("u1 ann\nu3 bo\n")
    assert "u3" in run_program("steps/import_scores.py", "scores.csv", "utt2spk", "out", fails=True).stderr
    assert "u3" in run_program("steps/import_scores.py", "--allow-missing", "scores.csv", "utt2spk", "out").stderr
    table = read_scores("out")
    assert (table.utterances, table.languages, table.values.tolist()) == (["u1"], ["de", "en", "oos"], [[3, 1, 9]])
