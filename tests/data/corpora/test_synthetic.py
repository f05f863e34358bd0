import shutil
import subprocess
from collections import Counter, defaultdict
from itertools import combinations, islice

import numpy as np
import pytest
import soundfile
from scipy.signal import welch

from pylbv.base.installation import ROOT
from pylbv.base.tables import read_table
from pylbv.data.corpora.options import SyntheticOptions
from pylbv.data.corpora.synthetic import generate_sentences, make_corpus, plan_recordings
from pylbv.data.corpora.voices import LANGUAGES, VARIANTS_BY_SUBSET, Speaker, simulate_telephone_channel
from pylbv.data.languages.branches import assign_branches
from pylbv.data.readers.directory import read_data_directory
from pylbv.errors import InputError

DEMO = ROOT / "egs" / "lre11" / "demo"
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")


def sample_sentences(grammar_name, subset, count):
    return list(islice(generate_sentences(grammar_name, subset, np.random.default_rng(0)), count))


def are_disjoint(sets):
    return not any(first & second for first, second in combinations(sets, 2))


@pytest.mark.parametrize("grammar_name", sorted({language.grammar_name for language in LANGUAGES.values()}))
def test_generate_sentences_rarely_repeats_and_keeps_subsets_disjoint(grammar_name):
    sentence_sets = [set(sample_sentences(grammar_name, subset, 300)) for subset in VARIANTS_BY_SUBSET]
    assert min(map(len, sentence_sets)) > 280
    assert are_disjoint(sentence_sets)


def test_plan_recordings_uses_each_variant_in_one_subset_for_all_languages():
    variants, languages = defaultdict(set), defaultdict(set)
    for recording in plan_recordings(SyntheticOptions(train_speakers=60, dev_speakers=20, test_speakers=20)):
        variants[recording.subset].add(recording.variant)
        languages[recording.variant].add(recording.language)
    assert are_disjoint(variants.values())
    assert all(variant_languages == set(LANGUAGES) for variant_languages in languages.values())


def test_simulate_telephone_channel_attenuates_low_frequencies():
    rng = np.random.default_rng(0)
    output = simulate_telephone_channel(rng.standard_normal(80000), 8000, rng)
    frequencies, power = welch(output, 8000, nperseg=512)
    assert len(output) == 80000
    assert np.abs(output).max() <= 1
    assert power[frequencies < 50].mean() < power[(frequencies > 400) & (frequencies < 3000)].mean() / 100


def test_make_corpus_rejects_unknown_language_and_missing_espeak(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot synthesise thai; choose from arabic_msa"):
        make_corpus(tmp_path, SyntheticOptions(languages=("thai",)), 1)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install"):
        make_corpus(tmp_path, SyntheticOptions(), 1)


@needs_espeak
@pytest.mark.parametrize("language", LANGUAGES.values(), ids=LANGUAGES)
def test_synthesise_speech_keeps_language_and_applies_variant(language):
    text = "\n".join(sample_sentences(language.grammar_name, "train", 100))
    command = ["espeak-ng", "-b1", "-q", "-x", "-v", language.voice]
    phonemes = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    assert len(phonemes) > 1000
    assert b"(" not in phonemes  # espeak-ng marks a switch of language as (en)
    male, female = (
        Speaker(name, 50, 175, 1).synthesise_speech(language.voice, iter(text.split("\n")), 1) for name in ("m3", "f3")
    )
    assert not np.array_equal(male, female)


@needs_espeak
def test_make_corpus_depends_on_seed_but_not_on_size_jobs_or_format(run_program, tmp_path):
    sizes = {"train_speakers": 1, "dev_speakers": 1, "test_speakers": 1}
    flags = [f"--{name}={value}" for name, value in sizes.items()]
    run_program("local/make_demo_corpus.py", *flags, "--languages=czech tamil", "--nj=2", "a", cwd=tmp_path)
    make_corpus(tmp_path / "b", SyntheticOptions(languages=("tamil",), audio_format="wav", **sizes), 1)
    make_corpus(tmp_path / "c", SyntheticOptions(languages=("tamil",), seed=1, **sizes), 1)
    a, b, c = (soundfile.read(read_table(tmp_path / name / "test/wav.scp")["test-tamil-0001"])[0] for name in "abc")
    assert np.abs(a - b).max() <= 2**-15
    assert abs(np.corrcoef(a, c)[0, 1]) < 0.1


def test_demo_corpus_is_small_and_has_a_branch_for_every_language():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) <= 12_000_000
    branches = assign_branches(read_table(DEMO / "train/utt2lang").values(), None)
    assert branches.keys() == LANGUAGES.keys()
    assert len(set(branches.values())) == 10


@pytest.mark.parametrize("subset", VARIANTS_BY_SUBSET)
def test_demo_corpus_matches_planned_recordings(subset):
    directory = read_data_directory(DEMO / subset)
    assert list(directory.recordings) == sorted(
        recording.name for recording in plan_recordings(SyntheticOptions()) if recording.subset == subset
    )
    assert len(set(Counter(directory.utt2lang.values()).values())) == 1
    seconds = {name: soundfile.info(DEMO / source.path).duration for name, source in directory.recordings.items()}
    assert all(segment.end <= seconds[segment.recording] for segment in directory.segments.values())
    if subset != "train":
        nominal_durations = {
            name: length for length in (3, 10, 30) for name in (DEMO / subset / f"{length}sec").read_text().split()
        }
        assert nominal_durations == {name: segment.end - segment.start for name, segment in directory.segments.items()}
