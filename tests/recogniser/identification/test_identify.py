import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import soundfile
import soxr

import pylbv
from pylbv.audio import chunks
from pylbv.audio.recording import Recording
from pylbv.data.readers.scores import read_scores
from pylbv.data.readers.utterances import Samples, Utterance
from pylbv.errors import InputError
from pylbv.recogniser.identification import batching, pipeline
from pylbv.recogniser.identification.decisions import decide_language
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.identification.priors import resolve_priors
from pylbv.systems.ivector.subspace import IvectorExtractor


def stack_scores(results):
    return np.array([list(result.log_likelihoods.values()) for result in results])


def assert_scores_match(results, tsv):
    table = read_scores(str(tsv))
    assert [result.name for result in results] == table.utterances
    assert list(results[0].log_likelihoods) == table.languages
    np.testing.assert_allclose(stack_scores(results), table.values, atol=2e-3)


@pytest.mark.parametrize(("cores", "batch"), [(1, 512), (3, 7)])
def test_identify_reproduces_the_recipes_scores(recogniser, tiny_corpus, tiny_experiment, monkeypatch, cores, batch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    monkeypatch.setattr(batching, "BATCH_UTTERANCES", batch)
    assert_scores_match(recogniser.identify([tiny_corpus.test]), tiny_experiment / "scores/fused/test/scores.tsv")


def test_identify_reproduces_a_stored_open_set_models_scores(tiny_model_directory):
    results = pylbv.load(tiny_model_directory / "model.h5").identify([tiny_model_directory / "clips"])
    assert_scores_match(results, tiny_model_directory / "scores.tsv")
    assert [result.answer for result in results] == ["aa", "ab", "ba", "none of these"]


def test_pack_model_stores_no_utterance_speaker_or_path(tiny_experiment, tiny_corpus):
    content = (tiny_experiment / "model.h5").read_bytes()
    for private in ("train-aa0", "dev-aa0", tiny_corpus.train.parent.name, tiny_experiment.name):
        assert private.encode() not in content


def test_load_rejects_damaged_and_newer_files(tiny_model_directory, tmp_path):
    path = tmp_path / "model.h5"
    path.write_bytes((tiny_model_directory / "model.h5").read_bytes()[:-5000])
    with pytest.raises(InputError, match="damaged"):
        pylbv.load(path)
    path.write_bytes((tiny_model_directory / "model.h5").read_bytes())
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade pylbv"):
        pylbv.load(path)


def test_identify_scores_arrays_like_their_files(recogniser, synthesise_audio, tmp_path):
    samples = (soxr.resample(synthesise_audio("bb", 5), 8000, 16000) * 32768).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    from_file = recogniser.identify(tmp_path / "a.wav")
    assert (from_file.name, from_file.language) == ("a", "bb")
    forms = [samples, samples / 32768, np.column_stack([samples, 0 * samples]), (samples, 16000)]
    results = [*recogniser.identify(forms, 16000), recogniser.identify(soundfile.read(tmp_path / "a.wav"))]
    np.testing.assert_allclose(stack_scores(results), stack_scores([from_file] * 5), atol=2e-3)
    with pytest.raises(InputError, match="rate"):
        recogniser.identify(samples)


def test_identify_continues_after_silence_and_unreadable_inputs(recogniser, synthesise_audio, tmp_path):
    (tmp_path / "empty").mkdir()
    batch = [
        np.zeros(8000),
        tmp_path / "gone.wav",
        tmp_path / "empty",
        np.full(800, np.nan),
        np.zeros(0),
        synthesise_audio("aa", 5),
    ]
    results = recogniser.identify(batch, 8000)
    assert [result.answer for result in results] == ["no speech", *["unreadable"] * 3, "no speech", "aa"]
    assert not stack_scores(results[:-1]).any()
    assert recogniser.identify([]) == []
    with pytest.raises(InputError, match=r"gone\.wav"):
        recogniser.identify(tmp_path / "gone.wav")


def test_identify_disambiguates_files_with_one_stem(recogniser, tiny_model_directory):
    clip = tiny_model_directory / "clips/aa.flac"
    names = [result.name for result in recogniser.identify([tiny_model_directory / "clips", clip])]
    assert names == [f"{tiny_model_directory}/clips/aa", "ab", "ba", "bb", str(clip)]


def test_identify_applies_languages_and_priors_by_bayes_rule(recogniser, synthesise_audio):
    samples = synthesise_audio("aa", 0.3)
    scores = recogniser.identify(samples, 8000).log_likelihoods
    result = recogniser.identify(samples, 8000, languages=["BA", "bb"], priors={"ba": 0.9})
    assert result.probabilities["ba"] / result.probabilities["bb"] == pytest.approx(
        9 * np.exp(scores["ba"] - scores["bb"])
    )
    assert sum(result.probabilities.values()) == pytest.approx(1)


def test_resolve_priors_divides_the_remainder_and_accepts_codes():
    known = ["ces", "pol", "slk"]
    assert resolve_priors(known, None, {"Czech": 0.5}) == {"ces": 0.5, "pol": 0.25, "slk": 0.25}
    assert resolve_priors(known, None, {"cs": 0.7, "pl": 0.3}) == {"ces": 0.7, "pol": 0.3}


@pytest.mark.parametrize(
    ("languages", "priors", "message"),
    [
        (["thai"], None, "no language 'thai'"),
        ([], None, "no language is left"),
        (["ces"], {"pol": 0.5}, "not among"),
        (None, {"ces": 0.7, "pol": 0.7}, "add up to 1.4"),
        (None, {"ces": float("nan")}, "no probability"),
        (None, {"ces": 0.1, "czech": 0.2}, "twice"),
    ],
)
def test_resolve_priors_rejects_invalid_candidates(languages, priors, message):
    with pytest.raises(InputError, match=message):
        resolve_priors(["ces", "pol", "slk"], languages, priors)


@pytest.mark.parametrize(
    ("probabilities", "branch"), [((0.5, 0.45, 0.05), "slavic"), ((0.9, 0.05, 0.05), None), ((0.4, 0.2, 0.4), None)]
)
def test_decide_language_names_a_branch_only_if_the_language_is_uncertain(probabilities, branch):
    branches = {"ces": "slavic", "pol": "slavic", "tha": "tai"}
    model = SimpleNamespace(
        languages=tuple(branches), branches=branches.items(), get_language_name=str, frame_seconds=0.01
    )
    evidence = Evidence(frame_count=300, log_likelihoods=np.log(probabilities))
    result = decide_language(model, "u", None, evidence, dict.fromkeys(branches, 1))
    assert (result.branch, result.branch_probability) == (branch, branch and pytest.approx(0.95))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("en-US", "english_american"),
        ("english", "english_american english_british"),
        ("pt-BR", "por"),
        ("zh", "cmn yue"),
        ("chinese", "cmn yue"),
        ("zh-Hant-HK", "yue"),
        ("Deutsch", "german"),
        ("de_AT", "german"),
        ("iw", "heb"),
    ],
)
def test_resolve_priors_accepts_any_usual_tag_or_name(name, expected):
    known = ["cmn", "english_american", "english_british", "german", "heb", "por", "yue"]
    assert list(resolve_priors(known, [name], None)) == expected.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("nb", "nob"), ("no", "nno nob"), ("Swiss German, pl fr", "fra gsw pol"), ("Brazilian Portuguese,", "por")],
)
def test_resolve_priors_accepts_multiword_names_and_prefers_the_closest_tag(text, expected):
    assert list(resolve_priors(["deu", "fra", "gsw", "nno", "nob", "pol", "por"], text, None)) == expected.split()


@pytest.mark.parametrize("text", ["french_creole", "haitian", "polish/french", "polish;french", "Low German"])
def test_resolve_priors_rejects_partial_names(text):
    with pytest.raises(InputError, match="no language"):
        resolve_priors(["deu", "fra", "pol"], text, None)


def test_embed_utterances_sums_the_statistics_of_chunks(recogniser, synthesise_audio, monkeypatch):
    samples = synthesise_audio("ab")
    monkeypatch.setattr(chunks, "CHUNK_SECONDS", 2)
    utterances = [Utterance("", Samples(np.tile(samples, count), 8000)) for count in (1, 3)]
    once, thrice = pipeline.embed_utterances(recogniser.model, utterances)
    extractor = recogniser.model.systems["tv"].extractor
    statistics = extractor.summarise(recogniser.model.cepstral.features([32768 * samples])[0])
    assert thrice.frame_count == 3 * once.frame_count
    np.testing.assert_allclose(thrice.vectors["tv"], extractor.vectors(3 * statistics[None])[0], atol=1e-3)


def test_identify_decodes_once_for_front_ends_of_all_rates(recogniser, tiny_model_directory, monkeypatch):
    model, decodings, read_frames = recogniser.model, [], Recording.read_frames
    options = model.cepstral.options
    wideband = replace(model.cepstral, options=replace(options, mfcc=replace(options.mfcc, sample_frequency=16000.0)))
    systems = model.systems | {"lbv": replace(model.systems["lbv"], front_end="twin")}
    multi_rate_model = replace(
        model, front_ends=model.front_ends | {"twin": model.cepstral, "wide": wideband}, systems=systems
    )
    expected = recogniser.identify(tiny_model_directory / "clips/bb.flac")
    monkeypatch.setattr(Recording, "read_frames", lambda *arguments: decodings.append(1) or read_frames(*arguments))
    assert replace(recogniser, model=multi_rate_model).identify(tiny_model_directory / "clips/bb.flac") == expected
    assert len(decodings) == 1


def test_extract_vectors_takes_an_overfull_batch_at_once(recogniser, synthesise_audio, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("pylbv.systems.interfaces.BATCH_UTTERANCES", 3)
    monkeypatch.setattr(batching, "_MIN_TIMEOUT", 1000)
    sizes, vectors = [], IvectorExtractor.vectors
    monkeypatch.setattr(
        IvectorExtractor, "vectors", lambda self, batch: sizes.append(len(batch)) or vectors(self, batch)
    )
    recogniser.identify([(synthesise_audio("aa", 1), 8000)] * 4)
    assert sizes == [4, 4]  # tv and lbv


def test_identify_each_yields_results_in_order_before_reading_everything(recogniser, synthesise_audio, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(batching, "BATCH_UTTERANCES", 4)
    reads, read_frames = [], Samples.read_frames
    monkeypatch.setattr(Samples, "read_frames", lambda *arguments: reads.append(1) or read_frames(*arguments))
    lengths = [0.5 + 0.1 * index for index in range(40)]
    rows = iter(recogniser.identify_each([synthesise_audio("aa", seconds) for seconds in lengths], 8000))
    first = next(rows)
    assert len(reads) < 10
    assert [row.seconds for (row,) in [first, *rows]] == pytest.approx(lengths)


def test_identify_answers_mixed_only_for_several_languages(recogniser, synthesise_audio):
    mixed, single = recogniser.identify(
        [np.concatenate([synthesise_audio("aa", 60), synthesise_audio("bb", 21)]), synthesise_audio("aa", 81)], 8000
    )
    assert mixed.answer == "mixed"
    assert mixed.shares == pytest.approx({"aa": 0.75, "bb": 0.25}, abs=0.03)
    assert str(mixed).startswith("mixed (aa 7")
    assert (single.answer, single.shares) == ("aa", {})


def test_identify_each_gives_the_same_scores_with_segments(recogniser, synthesise_audio, monkeypatch):
    samples, rows, decide_channels = synthesise_audio("ab", 45), [], pipeline.decide_channels
    monkeypatch.setattr(pipeline, "decide_channels", lambda *given: rows.extend(given[3]) or decide_channels(*given))
    for detect_mixed in False, True:
        list(recogniser.identify_each([samples], 8000, detect_mixed=detect_mixed))
    assert [len(row.segments) for row in rows] == [0, 4]
    np.testing.assert_allclose(rows[0].log_likelihoods, rows[1].log_likelihoods, atol=2e-3)


def test_stream_matches_identify_in_constant_memory(recogniser, synthesise_audio):
    stream, samples = recogniser.stream(8000), synthesise_audio("bb", 4)
    assert stream.result().answer == "no speech"
    for block in np.array_split(samples, 17):
        stream.push(block)
    assert stream.result().log_likelihoods == pytest.approx(
        recogniser.identify(samples, 8000).log_likelihoods, abs=2e-3
    )
    tracemalloc.start()
    for language in ["bb"] * 30 + ["aa"] * 30:
        stream.push(synthesise_audio(language, 3))
    stream.result()  # waits for the queued audio
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 30 * 8000 * 4
    assert stream.result().seconds == 184
    assert stream.result().shares == pytest.approx({"aa": 0.5, "bb": 0.5}, abs=0.07)
