"""Identify audio that is still arriving: from a pipe, or pushed by a program."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike

from pylbv.audio.channels import Splitter
from pylbv.audio.raw import RawDecoder, RawFormat
from pylbv.audio.recording import Recording
from pylbv.audio.samples import check_channel, check_rate, convert_to_16_bit_scale, infer_full_scale, to_frame_matrix
from pylbv.audio.source import UnusableAudioError
from pylbv.base.threads import limit_blas_threads
from pylbv.data.readers.utterances import Samples, Utterance, open_recordings, read_channel_blocks
from pylbv.errors import InputError
from pylbv.recogniser.identification.decisions import Identification, decide_channels
from pylbv.recogniser.identification.incremental import StreamScorer
from pylbv.recogniser.identification.sequential import SequentialTest, Undecided, check_max_error
from pylbv.recogniser.model.structure import Model

_RESCALING_SECONDS = 15  # at the start, that are kept in case the samples turn out to have a wider scale
_POLL_SECONDS = 0.1  # of new audio, below which `decide` does no work
_BACKGROUND_SECONDS = 5  # of pending audio, from which a background thread processes it
_MAX_PENDING_SECONDS = 120  # from which `push` waits for that thread


def follow_utterance(
    model: Model,
    utterances: Sequence[Utterance],
    priors: Mapping[str, float],
    interval: float | None,
    max_error: float | None,
) -> Iterator[list[Identification]]:
    """Return the results so far for the only one of `utterances`, after each `interval` seconds and at its end.

    With `max_error`, reading stops at the decision, and any other result that has speech is `Undecided`.
    """
    if len(utterances) != 1:
        raise InputError(f"--every and --max-error follow a single recording, not {len(utterances)}; give one")
    if interval is not None and not interval > 0:
        raise InputError(f"--every is {interval} s; give a positive interval")
    if max_error is not None:
        check_max_error(max_error)
    return _iterate_results(model, utterances[0], priors, interval, max_error)


def _iterate_results(
    model: Model, utterance: Utterance, priors: Mapping[str, float], interval: float | None, max_error: float | None
) -> Iterator[list[Identification]]:
    scorer, test = StreamScorer(model), SequentialTest(model, priors, utterance.name, utterance.path)
    next_time, latest = interval or np.inf, None

    def compute_results(recording: Recording | Samples, flush: bool) -> list[Identification]:
        rows = [replace(row, track=recording.get_track(row.channel)) for row in scorer.score_channels(flush)]
        results = decide_channels(model, utterance.name, utterance.path, rows, priors)
        return [Undecided(**vars(result)) if max_error and result.language else result for result in results]

    for _, recording in open_recordings([utterance], live=True):
        for block in read_channel_blocks(recording, utterance, model.rates):
            scorer.push(block)
            if max_error:
                look = scorer.score_next_look()
                if look:
                    test.add_look(replace(look, track=recording.get_track(look.channel)))
                decision = test.get_decision(max_error)
                if decision:
                    yield [decision]
                    return
            end = scorer.seconds + 1e-3
            if interval and end >= next_time:
                next_time, latest = interval * (1 + end // interval), compute_results(recording, flush=False)
                yield latest
        final = compute_results(recording, flush=True)
        if final != latest:
            yield final


class LiveIdentifier:
    """Takes samples as they arrive. `Recogniser.stream` makes one. One thread may push while others read results."""

    def __init__(
        self, model: Model, priors: Mapping[str, float], channel: int | None, rate: float | None, raw_format: str | None
    ) -> None:
        self._decoder = None
        if raw_format is not None:
            parsed_format = RawFormat.parse(raw_format)
            if rate not in (None, parsed_format.rate):
                raise InputError(f"rate is {rate} but raw_format is {raw_format}; leave the rate out")
            rate, self._decoder = parsed_format.rate, RawDecoder(parsed_format)
        if rate is None:
            raise InputError("give the stream's rate, as in stream(16000), or its raw_format, such as 'mulaw:8000'")
        check_rate(rate, "the stream")
        self._model, self._rate, self._priors, self._channel = model, rate, priors, channel
        self._channel_count, self._pushed_frame_count = 0, 0
        self._pending_blocks: deque[np.ndarray] = deque()
        self._background_task: Future[None] | None = None
        self._lock = Lock()  # guards the attributes below, which `push` never writes
        self._processed_frame_count, self._polled_frame_count, self._full_scale = 0, 0, 0.0
        self._initial_blocks: list[np.ndarray] | None = []  # all that was processed, until that is too long to keep
        self._test = SequentialTest(model, priors, "stream", None)
        self._reset_scorer()

    def push(self, samples: ArrayLike | bytes) -> None:
        """Queue `samples` of shape (samples,) or (samples, channels), or raw bytes, without scoring them.

        It blocks only when it is two minutes of audio ahead of the scoring, which bounds the memory.
        """
        if self._decoder and isinstance(samples, bytes | bytearray | memoryview):
            frames = self._decoder.decode(bytes(samples))
        else:
            frames = to_frame_matrix(samples)
            if frames.shape[1] < self._channel_count == len(frames) and np.ndim(samples) == 2:
                frames = frames.T  # the block has fewer samples than channels
        if not len(frames):
            return
        if self._channel_count not in (0, frames.shape[1]):
            raise UnusableAudioError(
                f"the stream had {self._channel_count} channels, and now {frames.shape[1]}; start a new one"
            )
        check_channel(self._channel, frames.shape[1], "the stream")
        extremes = np.array([frames.min(), frames.max()])
        convert_to_16_bit_scale(extremes, infer_full_scale(extremes))  # raises for NaN now, before it is queued
        self._schedule_background_task()
        self._channel_count = frames.shape[1]
        self._pending_blocks.append(frames.copy())  # sound cards reuse their buffers
        self._pushed_frame_count += len(frames)

    def decide(self, max_error: float = 0.02) -> Identification | None:
        """Return a language or `none of these` once the evidence suffices for the rate `max_error`; until then, None.

        It may be called after every push, and its decision for one `max_error` never changes. It tests the first
        channel that has had 1 s of speech.
        """
        check_max_error(max_error)
        self._wait_for_background_task()
        with self._lock:
            new_frame_count = self._pushed_frame_count - self._polled_frame_count
            if new_frame_count >= _POLL_SECONDS * self._rate and not self._test.get_decision(max_error):
                self._polled_frame_count += new_frame_count
                with limit_blas_threads():
                    self._process_pending_blocks()
                    look = self._scorer.score_next_look()
                    if look:
                        self._test.add_look(look)
            return self._test.get_decision(max_error)

    def results(self, *, flush: bool = False) -> list[Identification]:
        """Return the result so far for each channel that has had distinct speech.

        An encoder or phone decoder runs again only when the audio has grown by about a third, or by 10 s. `flush`
        scores all the audio regardless.
        """
        self._wait_for_background_task()
        with self._lock, limit_blas_threads():
            self._process_pending_blocks()
            return decide_channels(self._model, "stream", None, self._scorer.score_channels(flush), self._priors)

    def result(self, *, flush: bool = False) -> Identification:
        """Return the first of `results`, which is that of the first channel that has had speech."""
        return replace(self.results(flush=flush)[0], name="stream")

    def _reset_scorer(self) -> None:
        self._splitter = Splitter(self._rate, self._model.rates, self._channel)
        self._scorer = StreamScorer(self._model)

    def _schedule_background_task(self) -> None:
        """Process the pending blocks in a thread if they accumulate because no result is requested."""
        pending_seconds = (self._pushed_frame_count - self._processed_frame_count) / self._rate
        is_running = self._background_task is not None and not self._background_task.done()
        if pending_seconds < (_MAX_PENDING_SECONDS if is_running else _BACKGROUND_SECONDS):
            return
        self._wait_for_background_task()
        # The thread ends with its task, because `limit_blas_threads` has no effect while another thread exists.
        executor = ThreadPoolExecutor(1, "pylbv-stream")
        self._background_task = executor.submit(self._run_background_task)
        executor.shutdown(wait=False)

    def _run_background_task(self) -> None:
        with self._lock:
            self._process_pending_blocks()

    def _wait_for_background_task(self) -> None:
        """Block until any background task ends, and raise its exception, if any."""
        if self._background_task:
            self._background_task.result()

    def _process_pending_blocks(self) -> None:
        """Score the pending blocks. If they show that the scale was underestimated, score the initial ones again."""
        if not self._pending_blocks:
            return
        frames = np.concatenate([self._pending_blocks.popleft() for _ in range(len(self._pending_blocks))])
        self._processed_frame_count += len(frames)
        full_scale = max(infer_full_scale(frames), self._full_scale)
        blocks = [frames]
        if self._initial_blocks is not None:
            if full_scale > self._full_scale:
                self._reset_scorer()
                blocks = [*self._initial_blocks, frames]
            self._initial_blocks.append(frames)
            if self._processed_frame_count > _RESCALING_SECONDS * self._rate:
                self._initial_blocks = None
        self._full_scale = full_scale
        for block in blocks:
            self._scorer.push(self._splitter.push(convert_to_16_bit_scale(block, full_scale)))
