"""Cut decoded audio into chunks of bounded length, each with the one speech mask that all front ends share."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pylbv.audio.channels import Block
from pylbv.audio.options import InferenceVad
from pylbv.audio.samples import join_blocks
from pylbv.audio.speech import STEP_SECONDS, detect_signal, detect_speech, extract_speech, remove_loud_non_speech
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)

CHUNK_SECONDS = 600


@dataclass(eq=False)
class Chunk:
    """Contiguous audio of one channel. Speech is detected at most once, when `speech_mask` is first read."""

    channel: int
    samples: dict[int, np.ndarray]  # by sample rate
    vad_rate: int  # the sample rate of the detector's input
    _speech_mask: np.ndarray | None = None

    @property
    def seconds(self) -> float:
        return len(self.samples[self.vad_rate]) / self.vad_rate

    @property
    def speech_mask(self) -> np.ndarray:
        """One flag for each step of 40 ms."""
        if self._speech_mask is None:
            self._speech_mask = detect_speech(self.samples[self.vad_rate], self.vad_rate)
        return self._speech_mask

    def compute_mask(self, vad: InferenceVad | None) -> np.ndarray:
        """Return `speech_mask` or, if `vad` is `none`, flags for all steps that are not digital silence."""
        return detect_signal(self.samples[self.vad_rate], self.vad_rate) if vad == "none" else self.speech_mask

    def select_speech(self, sample_rate: int, vad: InferenceVad | None) -> np.ndarray:
        """Return the input of a front end at `sample_rate` under the detector `vad`, which is None in format 1."""
        if vad == "energy":
            return self.samples[sample_rate]
        select = extract_speech if vad else remove_loud_non_speech
        return select(self.samples[sample_rate], sample_rate, self.compute_mask(vad))

    def slice_seconds(self, start: float, end: float) -> Chunk:
        """Return the steps that cover `start` to `end` seconds, with their part of any speech mask."""
        first_step, stop_step = math.floor(start / STEP_SECONDS + 1e-6), math.ceil(end / STEP_SECONDS - 1e-6)
        samples = {
            rate: signal[round(first_step * STEP_SECONDS * rate) : round(stop_step * STEP_SECONDS * rate)]
            for rate, signal in self.samples.items()
        }
        mask = None if self._speech_mask is None else self._speech_mask[first_step:stop_step]
        return Chunk(self.channel, samples, self.vad_rate, mask)


class ChunkBuffer:
    """Collects blocks into chunks of `seconds`. It holds up to 1.5 times as much, so the last chunk is never tiny."""

    def __init__(self, rates: Collection[int], vad_rate: int, seconds: int) -> None:
        self._vad_rate, self._seconds = vad_rate, seconds
        self._blocks: dict[int, dict[int, list[np.ndarray]]] = {}  # by channel, then by sample rate
        self._lengths = dict.fromkeys(rates, 0)

    def push(self, block: Block) -> Iterator[list[Chunk]]:
        """Append `block`, and yield the chunks of all channels each time that they are complete."""
        for channel, signal in block.channels.items():
            if channel not in self._blocks:  # until now it was silent, or a copy of another channel
                self._blocks[channel] = {rate: [np.zeros(length, np.float32)] for rate, length in self._lengths.items()}
                for rate, lead_in in block.lead_ins.get(channel, {}).items():
                    self._blocks[channel][rate] = [np.append(self._blocks[channel][rate][0], lead_in)[len(lead_in) :]]
            for rate, samples in signal.items():
                self._blocks[channel][rate].append(samples)
        for rate in self._lengths:
            self._lengths[rate] += max((len(signal[rate]) for signal in block.channels.values()), default=0)
        while self._lengths[self._vad_rate] >= 1.5 * self._seconds * self._vad_rate:
            chunks = self.get_remainder()
            for rate in self._lengths:
                self._lengths[rate] -= self._seconds * rate
                for chunk in chunks:
                    chunk.samples[rate], later = np.split(chunk.samples[rate], [self._seconds * rate])
                    self._blocks[chunk.channel][rate] = [later.copy()]
            yield chunks

    def get_remainder(self) -> list[Chunk]:
        """Return the buffered audio as one chunk for each channel, in order. There is always at least one."""
        blocks = self._blocks or {0: {rate: [np.zeros(0, np.float32)] for rate in self._lengths}}
        return [
            Chunk(channel, {rate: join_blocks(parts) for rate, parts in blocks[channel].items()}, self._vad_rate)
            for channel in sorted(blocks)
        ]


def cut_chunks(blocks: Iterable[Block], rates: Collection[int], vad_rate: int) -> Iterator[list[Chunk]]:
    """Yield the chunks of all channels for each span of `blocks`. Most utterances have one span, and none has fewer."""
    buffer = ChunkBuffer(rates, vad_rate, CHUNK_SECONDS)
    for block in blocks:
        yield from buffer.push(block)
    yield buffer.get_remainder()


def select_first_speech_channel(spans: Iterable[list[Chunk]]) -> Iterator[Chunk]:
    """Yield one chunk of each of `spans`: that of the first channel to have speech, which is then kept."""
    selected, previous = None, None
    for chunks in spans:
        # A single channel is tested only if more audio follows, so that `--vad energy` seldom runs the detector.
        if selected is None and previous and previous.speech_mask.any():
            selected = previous.channel
        if selected is None and len(chunks) > 1:
            selected = next((chunk.channel for chunk in chunks if chunk.speech_mask.any()), None)
        previous = next(chunk for chunk in chunks if selected in (None, chunk.channel))
        yield previous


def log_fallback_channels(channels: Mapping[str, int]) -> None:
    """Warn that `channels`, by utterance id, were used because the first channel has no speech."""
    if channels:
        listed = format_truncated_list(f"{name} (channel {channel})" for name, channel in channels.items())
        log.warning("the first channel, 0, has no speech, so another is used for %s", listed)
