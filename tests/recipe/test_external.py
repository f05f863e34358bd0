import json

import numpy as np
import pytest

from pylbv.base.tables import read_table, write_table
from pylbv.data.readers.scores import read_external_vectors, read_scores
from pylbv.errors import InputError
from pylbv.kaldi.archives import write_vectors
from pylbv.systems.external import ExternalOptions, ExternalSystem

LANGUAGES = ["aa", "ab", "ba", "bb"]


def generate_noisy_scores(utt2lang, generator):
    one_hot = np.array([[label == name for name in LANGUAGES] for label in utt2lang.values()])
    return one_hot + generator.normal(0, 0.3, (len(utt2lang), 4))


def test_run_fuses_external_vectors_and_scores_without_audio(own_corpus, run_program, tmp_path):
    generator = np.random.default_rng(1)
    rows = []
    for name in ("utt2lang", "utt2spk"):  # so the backends learn bb from its training utterances
        table = read_table(own_corpus.dev / name)
        write_table(own_corpus.dev / name, {key: value for key, value in table.items() if "-bb" not in key})
    for directory in (own_corpus.train, own_corpus.dev, own_corpus.test):
        (directory / "wav.scp").unlink()
        utt2lang = read_table(directory / "utt2lang")
        write_vectors(f"ark:{directory}/theirs.ark", list(utt2lang), generate_noisy_scores(utt2lang, generator))
        scores = generate_noisy_scores(utt2lang, generator)[:, ::-1]
        rows += [",".join([key, *map(str, row)]) for key, row in zip(utt2lang, scores, strict=True)]
    unscored = rows.pop().partition(",")[0]
    generator.shuffle(rows)
    (tmp_path / "their scores.csv").write_text("\n".join(["id," + ",".join(LANGUAGES[::-1]), *rows]))

    result = run_program(
        "egs/lre11/run.sh",
        *own_corpus.flags,
        *("--systems", "vec sco", "--vectors", "vec=ark:{data}/theirs.ark"),
        *("--scores", f"sco={tmp_path}/their scores.csv", "--exp", tmp_path / "exp"),
    )

    assert unscored in result.stderr
    assert unscored in read_scores(str(tmp_path / "exp/scores/sco/test/scores.tsv")).utterances
    results = json.loads((tmp_path / "exp/results/test.json").read_text())
    cmxe = {system: results[system]["all"]["cmxe"] for system in ("vec", "sco", "fused")}
    assert cmxe["fused"] < min(cmxe["vec"], cmxe["sco"]) < 0.6


def test_run_trains_out_of_set_class_on_external_background_vectors(own_corpus, run_program, tmp_path):
    generator = np.random.default_rng(1)
    utt2lang = read_table(own_corpus.train / "utt2lang")
    write_table(tmp_path / "background/utt2lang", {key: label for key, label in utt2lang.items() if label == "bb"})
    write_table(tmp_path / "train/utt2lang", {key: label for key, label in utt2lang.items() if label != "bb"})
    (tmp_path / "targets").write_text("bb oos\n")
    utt2lang |= read_table(own_corpus.test / "utt2lang")
    write_vectors(f"ark:{tmp_path}/all.ark", list(utt2lang), generate_noisy_scores(utt2lang, generator))

    flags = ["--train=train", "--background=background", "--target-map=targets", "--open-set", "--exp=exp"]
    flags += ["--test", own_corpus.test, "--systems=vec", "--vectors=vec=ark:all.ark"]
    run_program("egs/lre11/run.sh", *flags, cwd=tmp_path)

    assert read_scores(str(tmp_path / "exp/scores/vec/test/scores.tsv")).languages == ["aa", "ab", "ba", "oos"]
    assert json.loads((tmp_path / "exp/results/test.json").read_text())["vec"]["all"]["accuracy"] > 0.75


@pytest.mark.parametrize("text", ["u1 1 2.5\nu2 3 4\n", "u2,3,4\r\n\r\nu1,1,2.5", "u1  [ 1 2.5 ]\nu2  [ 3 4 ]\n"])
def test_read_external_vectors_accepts_text_formats(text, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    table = read_external_vectors(str(tmp_path / "vectors.txt")).select(["u1", "u2"])
    np.testing.assert_array_equal(table.values, [[1, 2.5], [3, 4]])


def test_read_external_vectors_names_line_of_short_vector(tmp_path):
    (tmp_path / "vectors.txt").write_text("u1 1 2\nu2 3 4\nu3 5\n")
    with pytest.raises(InputError, match=r"vectors\.txt:3"):
        read_external_vectors(str(tmp_path / "vectors.txt"))


def test_external_options_accept_whitespace_and_quote_directory_in_pipe():
    systems = ExternalOptions(vectors="a=ark:gunzip -c {data}/v.gz | b-2=my file.txt").systems
    assert systems["b-2"] == ExternalSystem("vectors", "my file.txt")
    assert systems["a"].resolve_source("x; y") == "ark:gunzip -c 'x; y'/v.gz |"


@pytest.mark.parametrize("text", ["file.ark", "a=", "a=x a=y", "../a=x"])
def test_external_options_reject_invalid_or_duplicate_name(text):
    with pytest.raises(InputError, match="NAME=SOURCE"):
        _ = ExternalOptions(scores=text).systems
