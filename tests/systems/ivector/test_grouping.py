import numpy as np

from pylbv.base.tables import read_table
from pylbv.systems.ivector.grouping import cluster_languages, compute_confusion_matrix


def test_cluster_languages_puts_similar_languages_in_one_branch():
    generator = np.random.default_rng(0)
    languages = [family + member for family in "abc" for member in "123"]
    means = generator.normal(0, 1, (3, 60)).repeat(3, axis=0) + generator.normal(0, 0.2, (9, 60))
    vectors = means.repeat(30, axis=0) + generator.normal(0, 1, (270, 60))
    confusion = compute_confusion_matrix(vectors, np.repeat(languages, 30), np.arange(270) // 3)
    branches = cluster_languages(languages, confusion, {"b2": "known"})
    assert [branches[language] for language in languages] == ["group1"] * 3 + ["known"] * 3 + ["group2"] * 3


def test_cluster_languages_never_merges_known_branches():
    confusion = np.array([[0, 1, 0], [1, 0, 0], [0.5, 0.5, 0]])
    assert cluster_languages(["x", "y", "z"], confusion, {"x": "one", "y": "two"}) == {
        "x": "one",
        "y": "two",
        "z": "group1",
    }


def test_group_languages_step_warns_only_when_it_infers_branches(run_program, tiny_experiment, tmp_path):
    data = tiny_experiment / "data"
    tables = [data / "train/utt2lang", data / "train_all/utt2lang", data / "train_all/utt2spk", tmp_path / "known"]
    for known, expects_warning in [("aa a\nab a\nba b\nbb b\n", False), ("aa a\n", True)]:
        (tmp_path / "known").write_text(known)
        result = run_program(
            "steps/group_languages.py",
            *[tiny_experiment / "models/ubm.h5", f"scp:{tiny_experiment}/features/train_all/feats.scp", *tables],
            *[tmp_path / "lang2branch", tmp_path / "utt2branch"],
        )
        branches = read_table(tmp_path / "lang2branch")
        assert ("WARNING" in result.stderr) == expects_warning
        assert branches["aa"] == branches["ab"] == "a" != branches["ba"]
        assert read_table(tmp_path / "utt2branch") == {k: branches[v] for k, v in read_table(tables[1]).items()}
