"""run.sh from end to end, on the tiny corpus."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from pylbv.base.installation import ROOT
from pylbv.base.tables import read_table, write_table
from pylbv.data.readers.scores import read_scores
from pylbv.kaldi.archives import read_vectors

METRICS = {"accuracy", "eer", "min_dcf", "cavg", "cmxe", "min_n_cavg", "act_n_cavg", "min_f_cavg", "act_f_cavg"}
SMALL_MODEL_FLAGS = ["--vad=energy", "--num-gauss=8", "--ivector-dim=10", "--tv-passes=3", "--augment="]


def read_system_scores(exp, system="fused", name="test"):
    return read_scores(str(exp / "scores" / system / name / "scores.tsv"))


def read_results(exp, name="test"):
    return json.loads((exp / "results" / f"{name}.json").read_text())


def test_run_trains_accurate_systems(tiny_experiment, tiny_corpus):
    results = read_results(tiny_experiment)
    assert list(results) == ["tv", "lbv", "fused"]
    utt2lang = read_table(tiny_corpus.test / "utt2lang")
    for system, by_condition in results.items():
        table = read_system_scores(tiny_experiment, system)
        assert table.utterances == list(utt2lang)
        is_correct = np.array(table.languages)[table.values.argmax(axis=1)] == list(utt2lang.values())
        assert by_condition["all"].keys() >= METRICS
        assert by_condition["all"]["accuracy"] == pytest.approx(is_correct.mean())
        assert is_correct.mean() > 0.7
        archived = read_vectors(f"scp:{tiny_experiment}/scores/{system}/test/scores.scp")[1]
        np.testing.assert_allclose(archived, table.values, atol=1e-4)


def test_run_gives_lbv_one_factor_per_branch_and_both_svm_groups(tiny_experiment):
    assert read_vectors(f"scp:{tiny_experiment}/vectors/lbv/train_all/vectors.scp")[1].shape[1] == 2 * 10
    languages = ["aa", "ab", "ba", "bb"]
    columns = read_scores(str(tiny_experiment / "classifiers/lbv/backend_train")).languages
    assert columns == languages + [f"within:{language}" for language in languages]


def test_run_accepts_audio_directories_with_silent_and_damaged_test_files(own_corpus, run_program, tmp_path):
    for utterance, language in read_table(own_corpus.train / "utt2lang").items():
        (tmp_path / "speech" / language).mkdir(parents=True, exist_ok=True)
        shutil.copy(own_corpus.train / f"{utterance}.wav", tmp_path / "speech" / language)
    soundfile.write(own_corpus.test / "test-aa0-0.wav", np.zeros(8000), 8000)
    (own_corpus.test / "test-bb0-0.wav").write_bytes(b"RIFF")
    (tmp_path / "silence").mkdir()
    soundfile.write(tmp_path / "silence" / "quiet.wav", np.zeros(8000), 8000)

    exp = tmp_path / "exp"
    flags = ["--train", tmp_path / "speech", "--test", f"{own_corpus.test} {tmp_path / 'silence'}", "--exp", exp]
    result = run_program("egs/lre11/run.sh", *flags, "--systems=tv", *SMALL_MODEL_FLAGS)

    for utterance in ("test-aa0-0", "test-bb0-0"):
        assert utterance in result.stderr
        assert utterance in (exp / "report.html").read_text()
        assert not read_system_scores(exp).select([utterance]).values.any()
    assert read_system_scores(exp, name="silence").utterances == ["quiet"]
    assert 0.7 < read_results(exp)["fused"]["all"]["accuracy"] <= 38.5 / 40  # a neutral row counts as 1/4 correct


def test_run_gives_same_scores_from_raw_features_and_audio(tiny_corpus, tiny_experiment, run_program, tmp_path):
    flags = []
    for name in ("train", "dev", "test"):
        source, directory = getattr(tiny_corpus, name), tmp_path / name
        shutil.copytree(source, directory, ignore=shutil.ignore_patterns("*wav*"))
        wspecifier = f"ark,scp:{directory}/feats.ark,{directory}/feats.scp"
        mfcc = ["--through=mfcc", f"--config={ROOT}/egs/lre11/conf/mfcc.conf"]
        run_program("steps/compute_features.py", *mfcc, source, wspecifier)
        flags += [f"--{name}={directory}"]

    run_program(
        "egs/lre11/run.sh",
        *flags,
        *SMALL_MODEL_FLAGS,
        "--input-features=raw",
        "--systems=tv",
        "--exp",
        tmp_path / "exp",
    )

    np.testing.assert_allclose(
        read_system_scores(tmp_path / "exp").values, read_system_scores(tiny_experiment, "tv").values, atol=1e-3
    )
    assert not (tmp_path / "exp/model.h5").exists()  # the features' settings are unknown

    mixed = [*flags[:2], f"--test={tiny_corpus.test}", "--input-features=final", "--exp", tmp_path / "mixed"]
    assert "has no feats.scp" in run_program("egs/lre11/run.sh", *mixed, fails=True).stderr


def test_run_merges_dialects_in_open_set(own_corpus, run_program, tmp_path):
    for name in ("wav.scp", "utt2lang", "utt2spk"):
        table = read_table(own_corpus.train / name)
        write_table(own_corpus.train / name, {key: value for key, value in table.items() if "-bb" not in key})
    (tmp_path / "targets").write_text("# dialects\nAA,a\nab a\n# and an example of the rest\nba oos\n")

    exp = tmp_path / "exp"
    run_program("egs/lre11/run.sh", *own_corpus.flags, "--open-set", "--target-map", tmp_path / "targets", "--exp", exp)

    table = read_system_scores(exp)
    assert table.languages == ["a", "oos"]
    expected = [{"aa": "a", "ab": "a", "ba": "oos", "bb": "oos"}[key[5:7]] for key in table.utterances]
    assert np.mean(np.array(table.languages)[table.values.argmax(axis=1)] == expected) > 0.85


def silence_training_audio(corpus):
    for file in corpus.train.glob("*.wav"):
        soundfile.write(file, np.zeros(8000), 8000)


def keep_one_language(corpus):
    write_table(corpus.train / "utt2lang", dict.fromkeys(read_table(corpus.train / "utt2lang"), "aa"))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda corpus: (corpus.train / "utt2lang").unlink(), "utt2lang is needed"),
        (lambda corpus: [file.unlink() for file in corpus.dev.glob("*-aa*.wav")], "dev-aa0-0.wav: No such file"),
        (lambda corpus: corpus.branch_map.write_text("aa a\nab a\nba b\n"), "no branch for bb"),
        (keep_one_language, "the only language is aa"),
        (silence_training_audio, "no usable speech at all"),
    ],
)
def test_run_names_bad_input(corrupt, message, own_corpus, run_program, tmp_path):
    corrupt(own_corpus)
    assert message in run_program("egs/lre11/run.sh", *own_corpus.flags, "--exp", tmp_path / "exp", fails=True).stderr


def test_help_shows_recipe_defaults(run_program):
    text = " ".join(run_program("egs/lre11/run.sh", "--help-all").stdout.split())
    assert "resampled to this (default: 8000.0)" in text
    assert "(default: lda)" in text


def test_run_uses_kaldi_defaults_for_options_missing_from_mfcc_config(tiny_corpus, run_program, tmp_path):
    (tmp_path / "mfcc.conf").write_text("--sample-frequency=8000\n")
    flags = ["--mfcc-config", tmp_path / "mfcc.conf", "--stop-stage=0", "--exp", tmp_path / "exp"]
    run_program("egs/lre11/run.sh", *tiny_corpus.flags, *flags)
    assert {"--num-ceps=13", "--frame-length=25.0"} <= set((tmp_path / "exp/settings.conf").read_text().split())


def test_run_names_missing_external_source_before_any_work(tiny_corpus, run_program, tmp_path):
    flags = ["--vectors=x=ark:{data}/absent.ark", "--exp", tmp_path / "exp"]
    assert "test/absent.ark" in run_program("egs/lre11/run.sh", *tiny_corpus.flags, *flags, fails=True).stderr
    assert not (tmp_path / "exp").exists()
