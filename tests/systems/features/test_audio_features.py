import numpy as np
import pytest
import soundfile

from pylbv.audio import chunks
from pylbv.audio.source import UnusableAudioError
from pylbv.base.shards import SINGLE_SHARD
from pylbv.data.readers.directory import read_data_directory
from pylbv.recipe.steps import features
from pylbv.systems.features.front_end import CepstralFrontEnd
from pylbv.systems.features.mfcc import compute_mfcc
from pylbv.systems.features.options import FeatureOptions, MfccOptions, NormalisationOptions, SdcOptions, VadOptions

RATE = 8000


class IdentityFrontEnd:
    """Its features are its samples."""

    rate = RATE

    def __init__(self):
        self.batch_sizes = []

    def features(self, chunks):
        self.batch_sizes.append(len(chunks))
        return [samples[:, None] for samples in chunks]


def compute_features(directory, audio, front_end):
    for key, samples in audio.items():
        soundfile.write(directory / f"{key}.wav", samples, RATE, "FLOAT")
    return features.compute_audio_features(read_data_directory(directory), front_end, "energy", SINGLE_SHARD)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SECONDS", 2)
    monkeypatch.setattr(features, "_BATCH_SECONDS", 3)


def test_compute_audio_features_keeps_the_utterances_of_a_batch_apart(tmp_path):
    lengths = [500, 3000, 8 * RATE, 1, *[4000] * 20]
    audio = {f"u{index:02}": np.linspace(0, index / 32, length) for index, length in enumerate(lengths)}
    front_end = IdentityFrontEnd()
    results = {key: compute() for key, compute in compute_features(tmp_path, audio, front_end)}
    assert list(results) == list(audio)
    for key, samples in audio.items():
        np.testing.assert_allclose(results[key][:, 0] / 32768, samples, atol=1e-6)
    assert 1 < max(front_end.batch_sizes) < len(audio)


@pytest.mark.parametrize("length", [0, 10, 140 * RATE])
def test_compute_audio_features_confines_an_error_to_its_utterance(tmp_path, length):
    audio = {"a": np.full(300, 0.5), "b": np.append(np.zeros(length), np.nan), "c": np.full(400, 0.5)}
    (_, before), (_, damaged), (_, after) = compute_features(tmp_path, audio, IdentityFrontEnd())
    assert (len(before()), len(after())) == (300, 400)
    with pytest.raises(UnusableAudioError, match="NaN"):
        damaged()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dither": 0},
        {"snip_edges": False},
        {"remove_dc_offset": False},
        {"raw_energy": False},
        {"htk_compat": True},
    ],
)
def test_detect_voiced_frames_agrees_with_the_vad_on_mfccs(spoken, settings):
    options = MfccOptions(sample_frequency=RATE, **settings)
    front_end = CepstralFrontEnd(FeatureOptions(options, VadOptions(9.0), NormalisationOptions(), SdcOptions()))
    samples = 32768 * spoken("czech") + 50
    expected = front_end.detect_voiced_cepstra(compute_mfcc(samples, options))
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(front_end.detect_voiced_frames(samples), expected)
