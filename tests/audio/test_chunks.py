from itertools import count, islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pylbv.audio.channels import Block
from pylbv.audio.chunks import CHUNK_SECONDS, Chunk, cut_chunks, select_first_speech_channel


def cut_samples(blocks):
    """Yield the chunks of one channel at one sample a second."""
    return (chunk.samples[1] for (chunk,) in cut_chunks((Block(0, {0: {1: samples}}) for samples in blocks), [1], 1))


@pytest.mark.parametrize("block_count", [1, 7, 100])
@pytest.mark.parametrize(
    ("length", "expected"), [(0, [0]), (1.4, [1.4]), (1.5, [1, 0.5]), (2.4, [1, 1.4]), (3, [1, 1, 1])]
)
def test_cut_chunks_keeps_every_sample_once_and_leaves_no_tiny_chunk(length, expected, block_count):
    samples = np.arange(round(length * CHUNK_SECONDS))
    chunks = list(cut_samples(np.array_split(samples, block_count)))
    assert [len(chunk) / CHUNK_SECONDS for chunk in chunks] == expected
    assert_array_equal(np.concatenate(chunks), samples)


def test_cut_chunks_does_not_read_far_ahead():
    seconds = count()
    next(cut_samples(np.zeros(1) for _ in islice(seconds, 10 * CHUNK_SECONDS)))
    assert next(seconds) < 2 * CHUNK_SECONDS


def test_cut_chunks_aligns_a_channel_that_starts_late():
    blocks = [Block(0, {1: {1: np.ones(3)}}), Block(3, {0: {1: np.full(2, 5.0)}, 1: {1: np.ones(2)}})]
    (chunks,) = cut_chunks(blocks, [1], 1)
    assert [(chunk.channel, chunk.samples[1].tolist()) for chunk in chunks] == [(0, [0, 0, 0, 5, 5]), (1, [1] * 5)]


def test_select_first_speech_channel_keeps_its_channel_when_another_starts_later(spoken):
    first, second = (Chunk(channel, {8000: spoken("polish", 3)}, 8000) for channel in (0, 1))
    assert [chunk.channel for chunk in select_first_speech_channel([[second], [first, second]])] == [1, 1]


def test_slice_seconds_keeps_the_mask_aligned_with_the_samples_of_every_rate():
    mask = np.random.default_rng(0).random(100) < 0.5
    chunk = Chunk(0, {rate: mask.repeat(rate // 25) for rate in (8000, 16000)}, 8000, mask)
    window = chunk.slice_seconds(0.7, 2.1)
    assert window.seconds == pytest.approx(2.12 - 0.68)
    for rate, samples in window.samples.items():
        assert_array_equal(samples, window.speech_mask.repeat(rate // 25))


@pytest.mark.parametrize("rate", [8000, 11025])
def test_select_speech_without_vad_normalises_all_but_digital_silence(rate):
    tone = 10 * np.sin(np.arange(rate, dtype=np.float32))
    selected = Chunk(0, {rate: np.pad(tone, (9 * rate, 1))}, rate).select_speech(rate, "none")
    assert len(selected) == pytest.approx(rate, abs=0.02 * rate)
    assert selected.std() == pytest.approx(3000, rel=0.02)
