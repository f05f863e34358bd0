"""How stage 0 keeps held-out scores unbiased: chunks, duplicates and speaker groups."""

import logging
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from pylbv.base.tables import read_table
from pylbv.data.experiment.chunks import choose_chunk_lengths, split_duration
from pylbv.data.grouping import fingerprints, voice_clusters
from pylbv.data.readers.directory import read_data_directory
from pylbv.errors import InputError


@pytest.fixture
def prepare(call, make_set, caplog):
    caplog.set_level(logging.INFO)

    def run(*flags):
        call("steps/prepare_data.py", "--train", "train", *flags, "out")
        return {key: speaker for key, speaker in read_table(Path("out/train_all/utt2spk")).items() if "#" not in key}

    return run


def write_synthetic_voice(path, voice, take):
    """Write 2 s of randomly modulated noise to `path`, coloured by a filter that is specific to `voice`."""
    generator = np.random.default_rng([voice, take])
    colour = np.exp(np.interp(np.arange(401), np.linspace(0, 400, 24), np.random.default_rng(voice).normal(size=24)))
    words = np.exp(0.7 * generator.normal(size=(20, 9))).repeat(45, axis=1)[:, :401]
    sound = np.fft.irfft(np.fft.rfft(generator.normal(size=(20, 800))) * colour * words).ravel()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.05 * sound / sound.std(), 8000)


@pytest.mark.parametrize(("total", "lengths"), [(60, (7.5, 4.7, 3)), (3600, (30, 9.5, 3)), (168000, (240, 26.8, 3))])
def test_choose_chunk_lengths_adapts_to_total_and_spans_cover_duration(total, lengths):
    assert choose_chunk_lengths([total / 2, total, 9 * total]) == lengths
    spans = split_duration(1000.0, lengths)
    assert (spans[0][0], spans[-1][1]) == (0, 1000) and all(left[1] == right[0] for left, right in pairwise(spans))
    assert all(2.99 < end - start < lengths[0] + 3 for start, end in spans)


def test_prepare_data_chunks_training_and_dev_but_not_test(make_set, prepare):
    for name in ("train", "dev", "test"):
        make_set(name, "en de", count=1, seconds=40)
    speakers = prepare("--dev", "dev", "--test", "test")
    chunks = read_data_directory(Path("out/train/audio")).segments
    assert len(chunks) == 14 and all(speakers[key] == f"{chunk.recording}-speaker" for key, chunk in chunks.items())
    assert read_table(Path("out/train/utt2lang")).keys() == chunks.keys()
    assert len(read_table(Path("out/backend_train/utt2target"))) == 14
    assert Path("out/test_sets/test/utterances").read_text().split() == ["test-de-0", "test-en-0"]


def test_prepare_data_keeps_30_second_segments_whole(make_set, prepare):
    make_set("train", "en de", count=20, seconds=30)
    assert len(prepare()) == 40 and not Path("out/train/audio/segments").exists()


@pytest.mark.parametrize(("suffix", "rate"), [("wav", 8000), ("wav", 16000), ("flac", 8000), ("ogg", 16000)])
def test_prepare_data_groups_and_reports_duplicates(prepare, caplog, suffix, rate):
    for number in range(6):
        write_synthetic_voice(f"train/{'ab'[number % 2]}/person{number}/take.wav", 0, number)
    for copy in (Path(f"train/a/other/x.{suffix}"), Path(f"test/x.{suffix}")):
        copy.parent.mkdir()
        samples = soundfile.read("train/a/person2/take.wav", dtype="int16")[0]
        soundfile.write(copy, samples if rate == 8000 else soxr.resample(samples // 2, 8000, rate), rate)
    speakers = prepare("--test", "test")
    assert speakers["a-other-x"] == speakers["a-person2-take"] and len(set(speakers.values())) == 6
    assert "a-other-x = a-person2-take" in caplog.text and "test shares recordings with train (x)" in caplog.text


def test_prepare_data_groups_similar_voices_and_caches_fingerprints(prepare, monkeypatch, caplog):
    for voice in range(8):
        for take in range(3):
            write_synthetic_voice(f"train/{'ab'[voice % 2]}/{take}{voice}.wav", voice, take)
    speakers = prepare()
    assert all(len({speaker for key, speaker in speakers.items() if key[-1] == voice}) == 1 for voice in "01234567")
    assert len(set(speakers.values())) >= 6 and "one or two speakers" not in caplog.text
    monkeypatch.setattr(fingerprints, "_encode_fingerprints", None)
    assert prepare() == speakers


def test_cluster_voices_subsamples_large_language(monkeypatch):
    monkeypatch.setattr(voice_clusters, "_MAX_CLUSTERED", 50)
    generator, speaker_indices = np.random.default_rng(0), np.arange(8).repeat(30)
    voiceprints = generator.normal(size=(8, 90))[speaker_indices] + generator.normal(size=(240, 90))
    assert voice_clusters.cluster_voices(voiceprints, speaker_indices // 4).tolist() == (30 * speaker_indices).tolist()


def test_prepare_data_warns_of_one_unnamed_speaker_per_language(prepare, caplog):
    for voice in range(3):
        for take in range(8):
            write_synthetic_voice(f"train/{'abc'[voice]}/{take}.wav", voice, take)
    assert len(set(prepare().values())) == 3
    assert "only one or two speakers of a, b, c" in caplog.text and "add speech from more people" in caplog.text


def test_prepare_data_lists_dev_speakers_present_in_training(make_set, prepare):
    make_set("train", "en de")
    make_set("dev", "en de")
    shutil.copy("train/train-en-1.wav", "dev/dev-en-0.wav")
    Path("dev/utt2spk").write_text(Path("dev/utt2spk").read_text().replace("dev-de-2-speaker", "train-de-0-speaker"))
    speakers = prepare("--dev", "dev")
    expected = {"dev-en-0": speakers["train-en-1"], "dev-de-2": speakers["train-de-0"]}
    assert read_table(Path("out/backend_train/shared")) == expected


@pytest.mark.parametrize(("languages", "flags"), [(2100, []), (1100, ["--need-branches"])])
def test_prepare_data_rejects_too_many_languages(prepare, languages, flags):
    Path("train").mkdir()
    Path("train/utt2lang").write_text("".join(f"u{number} l{number // 2}\n" for number in range(2 * languages)))
    with pytest.raises(InputError, match=f"{languages} languages need .* leave some languages out"):
        prepare("--need-audio=false", *flags)
