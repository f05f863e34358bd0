"""Accumulate the statistics of many utterances on all cores, and process them in batches of bounded size."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import chain

from pylbv.audio.recording import Recording
from pylbv.audio.source import UnusableAudioError
from pylbv.base.threads import get_thread_count, parallel_map
from pylbv.data.readers.utterances import Samples, Utterance, open_recordings, partition_utterances
from pylbv.errors import InputError
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.model.structure import Model
from pylbv.systems.interfaces import BATCH_BYTES, BATCH_UTTERANCES

_RUN_LENGTH = 8  # consecutive utterances for one worker, so that results come nearly in order
_GPU_WORKERS_PER_CORE = 2  # so that some decode while the windows of the others form a batch
_MIN_TIMEOUT, _MAX_TIMEOUT = 1.0, 30.0  # seconds to fill a batch: small ones answer soon, and large ones cost less
_TIMEOUT_FACTOR = 5  # times the time that the last batch took, since unquantised LBV builds its tables for each

type Accumulation = Generator[Evidence, None, list[Evidence]]  # yields an utterance's segments, and returns its rows


def process_in_batches(
    model: Model,
    utterances: Sequence[Utterance],
    accumulate: Callable[[Model, Utterance, Recording | Samples], Accumulation],
    process: Callable[[Model, Sequence[Evidence]], None],
) -> Iterator[list[Evidence]]:
    """Yield the rows of each of `utterances`, in order, as soon as they are ready. An unreadable one's has its error.

    Workers run `accumulate` on each open recording, and `process` takes their rows and segments in batches.
    """
    finished = {  # the rows of each utterance, by index
        index: [Evidence(error=str(utterance.audio))]
        for index, utterance in enumerate(utterances)
        if isinstance(utterance.audio, InputError)
    }

    def run_worker(queue: list[int]) -> Iterator[Evidence]:
        recordings = open_recordings(utterances[index] for index in queue)
        for index, (utterance, recording) in zip(queue, recordings, strict=True):
            try:
                rows = yield from accumulate(model, utterance, recording)
                for row in rows:
                    row.track = recording.get_track(row.channel)
            except UnusableAudioError as error:
                rows = [Evidence(utterance.channel or 0, error=" ".join(str(error).split()))]
            yield from rows[:-1]
            finished[index] = rows  # the batch that takes the last row completes the utterance
            yield rows[-1]

    workers_per_core = _GPU_WORKERS_PER_CORE if any(encoder.uses_gpu for encoder in model.encoders) else 1
    readable = [index for index in range(len(utterances)) if index not in finished]
    workers = list(map(run_worker, _assign_queues(utterances, readable, workers_per_core * get_thread_count())))
    # A single worker runs in this thread, so that its front ends have all the cores.
    map_workers = partial(parallel_map, threads_per_core=workers_per_core) if len(workers) > 1 else map
    if finished:
        process(model, list(chain(*finished.values())))
    timeout = _MIN_TIMEOUT
    for index in range(len(utterances)):
        while index not in finished:
            batch = list(chain(*map_workers(partial(take_batch, fraction=1 / len(workers), timeout=timeout), workers)))
            start_time = time.monotonic()
            process(model, batch)
            timeout = min(max(_TIMEOUT_FACTOR * (time.monotonic() - start_time), _MIN_TIMEOUT), _MAX_TIMEOUT)
        yield finished.pop(index)


def take_batch(items: Iterator[Evidence], fraction: float = 1.0, timeout: float = math.inf) -> list[Evidence]:
    """Return the next `items`, until they fill that `fraction` of a batch or `timeout` seconds have passed."""
    batch, byte_count, deadline = [], 0, time.monotonic() + timeout
    for item in items:
        batch.append(item)
        byte_count += sum(statistics.nbytes for statistics in item.statistics.values())
        is_full = byte_count >= fraction * BATCH_BYTES or len(batch) + 1 > fraction * BATCH_UTTERANCES
        if is_full or time.monotonic() > deadline:
            break
    return batch


def _assign_queues(utterances: Sequence[Utterance], indices: list[int], worker_count: int) -> list[list[int]]:
    """Divide the `indices` of `utterances` into at most `worker_count` queues, in runs of neighbours."""
    run_count = worker_count * (1 + len(indices) // (worker_count * _RUN_LENGTH))
    runs = partition_utterances([utterances[index] for index in indices], run_count, max_unsplit_seconds=0)
    queues = ([indices[offset] for offset in chain(*runs[worker::worker_count])] for worker in range(worker_count))
    return list(filter(None, queues))
