from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import pylbv
from pylbv.base.tables import read_table
from pylbv.data.grouping.folds import sample_evenly
from pylbv.data.readers.scores import read_scores
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive
from pylbv.recogniser.enroll.examples import NewExample, sample_examples
from pylbv.recogniser.enroll.speakers import merge_similar_speakers
from pylbv.recogniser.enroll.speech import _resolve_target
from pylbv.recogniser.model.structure import QuantisedVectors
from pylbv.systems.ivector.subspace import Subspace

HIGH, LOW = 1.3, 0.6  # pitch factors that turn a known language into a new one


@pytest.fixture
def write_recordings(synthesise_audio, tmp_path):
    def write_files(name, language, pitch, files=8, seconds=2):
        (tmp_path / name).mkdir(parents=True)
        for number in range(files):
            soundfile.write(tmp_path / name / f"{number}.wav", synthesise_audio(language, seconds, pitch), 8000)
        return tmp_path / name

    return write_files


def identify_languages(recogniser, synthesise_audio, *sounds):
    """Return the language identified in 10 s of each of `sounds`, which are pairs of a language and a pitch."""
    return [
        result.language
        for result in recogniser.identify([synthesise_audio(name, 10, pitch) for name, pitch in sounds], 8000)
    ]


def count_stored_examples(recogniser, language):
    return recogniser.model.systems["tv"].examples.targets.count(language)


def test_enroll_adds_languages_in_sequence_and_retains_existing_ones(
    recogniser, write_recordings, synthesise_audio, tmp_path
):
    recogniser.enroll(write_recordings("new/welsh", "ab", HIGH).parent).save(tmp_path / "new.h5")
    (long_file,) = write_recordings("long", "ba", LOW, files=1, seconds=30).iterdir()
    enrolled = pylbv.load(tmp_path / "new.h5").enroll(long_file, language="zz")
    sounds = [("aa", 1), ("ab", 1), ("ba", 1), ("bb", 1), ("ab", HIGH), ("ba", LOW)]
    assert (
        identify_languages(enrolled, synthesise_audio, *sounds)
        == list(enrolled.languages)
        == ["aa", "ab", "ba", "bb", "welsh", "zz"]
    )
    assert dict(enrolled.model.branches)["welsh"] == "celtic"


def test_enroll_extends_known_language(recogniser, write_recordings, synthesise_audio, caplog):
    directory = write_recordings("other", "bb", LOW)
    assert identify_languages(recogniser, synthesise_audio, ("bb", LOW)) != ["bb"]
    with caplog.at_level("INFO", "pylbv"):
        enrolled = recogniser.enroll(directory, language="BB")
    assert enrolled.languages == recogniser.languages
    assert identify_languages(enrolled, synthesise_audio, ("bb", LOW), ("bb", 1), ("ba", 1), ("ab", 1), ("aa", 1)) == [
        "bb",
        "bb",
        "ba",
        "ab",
        "aa",
    ]
    assert "Added 8 segments" in caplog.text

    again = enrolled.enroll(write_recordings("more", "bb", LOW), language="bb")
    assert (count_stored_examples(again, "bb"), count_stored_examples(again, "bb 2")) == (
        count_stored_examples(recogniser, "bb"),
        16,
    )
    assert again.enroll(drop=["bb"]).model.fusion.languages == ("aa", "ab", "ba")


def test_enroll_skips_already_stored_speech(recogniser, write_recordings, tiny_corpus, caplog):
    directory = write_recordings("other", "bb", 1)
    once = recogniser.enroll([directory, *tiny_corpus.train.glob("*-bb0-*.wav")], language="bb")
    assert (
        count_stored_examples(once, "bb") + count_stored_examples(once, "bb 2")
        == count_stored_examples(recogniser, "bb") + 8
    )
    with caplog.at_level("INFO", "pylbv"):
        assert once.enroll(directory, language="bb").model is once.model
    assert "already has 8" in caplog.text


def test_enroll_replaces_known_language_on_request(recogniser, write_recordings, synthesise_audio, caplog):
    with caplog.at_level("INFO", "pylbv"):
        enrolled = recogniser.enroll(write_recordings("other", "ab", HIGH), language="BB", replace=True)
    assert enrolled.languages == recogniser.languages
    assert identify_languages(enrolled, synthesise_audio, ("ab", HIGH), ("ba", 1)) == ["bb", "ba"]
    assert count_stored_examples(enrolled, "bb") == 8
    assert "Replaced bb" in caplog.text
    columns = enrolled.model.systems["lbv"].backend.columns
    assert [name for name in columns if name.endswith("bb")] == ["retrained-within:bb", "retrained:bb"]


def test_enroll_adds_within_branch_detector_in_lbv_only(recogniser, write_recordings, tmp_path):
    (tmp_path / "branches").write_text("zz a\n")
    enrolled = recogniser.enroll(write_recordings("zz", "ab", HIGH), language="zz", branch_map=tmp_path / "branches")
    assert "retrained-within:zz" in enrolled.model.systems["lbv"].backend.columns
    assert "retrained-within:zz" not in enrolled.model.systems["tv"].backend.columns


def test_enroll_retains_first_classifier_when_examples_are_uninformative(
    recogniser, write_recordings, synthesise_audio
):
    """The stored vectors are shuffled, to simulate a poor sample of a large training set."""
    systems = {}
    for name, system in recogniser.model.systems.items():
        vectors = system.examples.vectors.select_rows(
            np.random.default_rng(0).permutation(len(system.examples.targets))
        )
        systems[name] = replace(system, examples=replace(system.examples, vectors=vectors))
    sampled = replace(recogniser, model=replace(recogniser.model, systems=systems))
    enrolled = sampled.enroll(write_recordings("zz", "ab", HIGH), language="zz")
    assert identify_languages(
        enrolled, synthesise_audio, ("aa", 1), ("ab", 1), ("ba", 1), ("bb", 1), ("ab", HIGH)
    ) == list(enrolled.languages)


def test_enroll_learns_from_scores_without_stored_vectors(recogniser, write_recordings, synthesise_audio):
    systems = {
        name: replace(system, examples=replace(system.examples, vectors=None))
        for name, system in recogniser.model.systems.items()
    }
    without_vectors = replace(recogniser, model=replace(recogniser.model, systems=systems))
    enrolled = without_vectors.enroll(write_recordings("zz", "ab", HIGH), language="zz")
    assert identify_languages(enrolled, synthesise_audio, ("ab", HIGH), ("aa", 1)) == ["zz", "aa"]


def test_enroll_removes_dropped_language_or_moves_it_to_oos(
    recogniser, tiny_model_directory, write_recordings, synthesise_audio
):
    assert recogniser.enroll(drop=["ab"]).languages == ("aa", "ba", "bb")
    assert recogniser.enroll(drop="ab,bb").languages == ("aa", "ba")
    enrolled = pylbv.load(tiny_model_directory / "model.h5").enroll(
        write_recordings("zz", "ab", HIGH), language="zz", drop=["ba"]
    )
    assert identify_languages(enrolled, synthesise_audio, ("aa", 1), ("ba", 1), ("ab", HIGH)) == ["aa", "oos", "zz"]


def test_enroll_removes_added_language_from_oos_examples(tiny_model_directory, write_recordings, synthesise_audio):
    before = pylbv.load(tiny_model_directory / "model.h5")
    enrolled = before.enroll(drop=["ba"]).enroll(write_recordings("ba", "ba", 1), language="ba")
    assert count_stored_examples(enrolled, "oos") == count_stored_examples(before, "oos")
    assert identify_languages(enrolled, synthesise_audio, ("aa", 1), ("ba", 1)) == ["aa", "ba"]


def test_sample_examples_records_language_of_oos_examples(recogniser, tiny_experiment):
    data, scores = tiny_experiment / "data", tiny_experiment / "classifiers/tv/backend_train"
    utt2lang, utt2spk = read_table(data / "backend_train/utt2lang"), read_table(data / "backend_train/utt2spk")
    targets = dict.fromkeys(utt2spk, "oos")
    vectors = [Archive(f"scp:{tiny_experiment}/vectors/tv/dev_all/vectors.scp")]
    frames = dict.fromkeys(targets, "100")
    examples = sample_examples({}, targets, utt2lang, utt2spk, frames, read_scores(str(scores)), vectors, "svm")
    assert Counter(zip(examples.targets, examples.languages, strict=True)) == {
        ("oos", name): 8 for name in recogniser.languages
    }


def test_merge_similar_speakers_clusters_unnamed_files(recogniser):
    generator, tv = np.random.default_rng(0), recogniser.model.systems["tv"]
    vectors = QuantisedVectors.from_vectors(generator.normal(size=(len(tv.examples.targets), 400)))
    extractor = replace(tv.extractor, subspaces=(Subspace(np.zeros((1, 1, 400))),))
    systems = {"tv": replace(tv, extractor=extractor, examples=replace(tv.examples, vectors=vectors))}
    speaker_vectors = generator.normal(size=(6, 400))[[0, 0, 0, 1, 1, 2, 3, 4, 5, 5]]
    examples = [
        NewExample("zz", file, 1, {"tv": vector + generator.normal(size=400)})
        for file, vector in enumerate(speaker_vectors)
    ]
    merged = merge_similar_speakers(replace(recogniser.model, systems=systems), examples, unnamed=range(9))
    assert [example.speaker for example in merged] == [0, 0, 0, 3, 3, 5, 6, 7, 8, 9]


def test_enroll_smooths_language_with_one_speaker(recogniser, write_recordings, caplog):
    enrolled = recogniser.enroll(write_recordings("zz", "ab", HIGH, files=1, seconds=20), language="zz")
    assert "so few speakers of zz" in caplog.text
    assert (
        list(dict(enrolled.model.label_smoothing))
        == list(dict(enrolled.enroll(drop=["aa"]).model.label_smoothing))
        == ["zz"]
    )
    assert enrolled.enroll(drop=["zz"]).model.label_smoothing == ()


def test_model_bounds_likelihood_of_smoothed_language(recogniser):
    smoothed = replace(recogniser.model, label_smoothing=(("bb", 0.2),))
    likelihoods = np.array([[4.0, 3.0, 1.0, 1e-9], [1.0, 1.0, 1.0, 101.0]])
    pooled = np.exp(smoothed.pool_varieties(np.log(likelihoods)))
    np.testing.assert_allclose(pooled / pooled[:, 2:3], [[4, 3, 1, 0.2 * 2], [1, 1, 1, 0.8 * 101 + 0.2 * 26]])


@pytest.mark.parametrize(
    ("directory", "is_warned"), [("welsh/anna", True), ("more/anna", False), ("spanish/catalan", False)]
)
def test_enroll_warns_if_subdirectories_may_be_speakers(recogniser, write_recordings, caplog, directory, is_warned):
    with pytest.raises(InputError, match="has 2 usable"):
        recogniser.enroll(write_recordings(directory, "aa", HIGH, files=2).parent)
    assert ("if they are speakers, add --language" in caplog.text) == is_warned


def test_enroll_rejects_invalid_requests(recogniser, write_recordings):
    too_few = write_recordings("scant", "aa", HIGH, files=2)
    for arguments, message in [
        ({}, "nothing to do"),
        ({"data": too_few}, "--language"),
        ({"data": too_few, "language": "zz"}, "zz has 2 usable"),
        ({"data": [(np.zeros(8000), 8000)], "language": "zz"}, "takes paths"),
        ({"data": too_few, "language": "aa", "replace": True}, "aa has 2 usable"),
        ({"data": too_few, "language": "aa", "drop": ["aa"]}, "give --replace"),
        ({"drop": ["zz"]}, "no language 'zz'"),
        ({"drop": ["aa", "ab", "ba"]}, "needs two languages"),
    ]:
        with pytest.raises(InputError, match=message):
            recogniser.enroll(**arguments)


def test_enroll_accepts_dialect_of_known_language_only_by_name(recogniser, write_recordings):
    directory = write_recordings("new/aa.north", "aa", HIGH)
    with pytest.raises(InputError, match=r"--language aa .* --language aa\.north"):
        recogniser.enroll(directory.parent)
    assert "aa.north" in recogniser.enroll(directory, language="aa.north").languages


@pytest.mark.parametrize("is_explicit", [False, True])
def test_resolve_target_accepts_any_name_of_known_language(is_explicit):
    model = SimpleNamespace(languages=("ara", "cmn", "deu", "ind", "msa", "nno", "nob"), target_map=())
    expected = {"Malay": "msa", "ms": "msa", "zlm": "msa", "nn": "nno", "nb": "nob", "zh": "cmn", "Deutsch": "deu"}
    expected |= {label: label for label in ("arz", "de-AT", "gsw", "yue", "klingon")}
    assert {label: _resolve_target(Path(), label, model, is_explicit) for label in expected} == expected


def test_resolve_target_accepts_dialect_under_any_name_only_if_explicit():
    label = "german.swiss"
    model = SimpleNamespace(languages=("deu", "eng"), target_map=())
    assert _resolve_target(Path(), label, model, is_explicit=True) == label
    with pytest.raises(InputError, match="part of the model's language deu"):
        _resolve_target(Path(), label, model, is_explicit=False)


def test_enroll_applies_target_map_to_labels(recogniser, write_recordings):
    mapped = replace(recogniser, model=replace(recogniser.model, target_map=(("cousin", "aa"),)))
    directory = write_recordings("new/Cousin", "aa", HIGH)
    assert count_stored_examples(mapped.enroll(directory.parent), "aa 2") == 8
    assert "Cousin" in mapped.enroll(directory, language="Cousin").languages


def test_quantised_vectors_have_error_below_one_hundredth():
    vectors = np.random.default_rng(0).normal(50, 1, (20, 400)).astype(np.float32)
    assert (QuantisedVectors.from_vectors(vectors).to_vectors() - vectors).std() < 0.01


def test_quantised_vectors_keep_counts_non_negative():
    generator = np.random.default_rng(0)
    vectors = np.hstack([generator.gamma(0.2, 9, (200, 30)), generator.normal(0, 3, (200, 30))], dtype=np.float32)
    quantised = QuantisedVectors.from_vectors(vectors)
    assert quantised.to_vectors()[:, :30].min() >= 0
    assert (np.abs(quantised.to_vectors() - vectors) <= 1.001 * quantised.scales).all()


def test_even_sample_is_bounded_and_evenly_spaced():
    assert sample_evenly({f"a{n}": "a" for n in range(9)} | {"b0": "b"}, 3) == ["a0", "a3", "a6", "b0"]
