import numpy as np
import pytest

from pylbv.audio.source import UnusableAudioError
from pylbv.data.readers.utterances import Samples, read_channel

SAMPLES = np.arange(-128, 128) * 256


@pytest.mark.parametrize(
    "array",
    [
        SAMPLES.astype(np.int16),
        SAMPLES.astype(np.int32) << 16,
        (SAMPLES // 256 + 128).astype(np.uint8),
        (SAMPLES / 32768).astype(np.float16),
        list(SAMPLES / 32768),
        SAMPLES.astype(np.float32),
        SAMPLES.astype(np.int32),
        SAMPLES.astype(np.int32) << 8,
        SAMPLES * 65536.0,
        SAMPLES.tolist(),
        np.column_stack([SAMPLES / 32768, SAMPLES * 0]),
        np.vstack([SAMPLES / 32768, SAMPLES * 0]),
    ],
)
def test_read_channel_converts_every_type_and_layout_to_the_16_bit_scale(array):
    (block,) = read_channel(Samples(np.asarray(array), 8000), 8000)
    assert block.dtype == np.float32
    np.testing.assert_array_equal(block, SAMPLES)


def test_read_channel_preserves_pitch_and_level_when_resampling():
    def make_tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    samples = np.concatenate(list(read_channel(Samples(make_tone(44100), 44100), 8000)))
    np.testing.assert_allclose(samples[200:-200], 32768 * make_tone(8000)[200:-200], atol=1)


@pytest.mark.parametrize(
    ("array", "rate"), [([np.nan], 8000), ([1e30], 8000), (np.zeros((2, 2, 2)), 8000), (["a"], 8000), ([0.0], 16)]
)
def test_read_channel_rejects_invalid_arrays(array, rate):
    with pytest.raises(UnusableAudioError):
        list(read_channel(Samples(np.asarray(array), rate), 8000))
