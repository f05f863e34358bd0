"""The path of a recording from its file to its result. The recipe's stages call the same functions, one at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from pylbv.audio.chunks import cut_chunks, log_fallback_channels, select_first_speech_channel
from pylbv.audio.recording import Recording
from pylbv.data.readers.utterances import Samples, Utterance, read_channel_blocks
from pylbv.recogniser.identification.batching import Accumulation, process_in_batches
from pylbv.recogniser.identification.decisions import Identification, decide_channels
from pylbv.recogniser.identification.evidence import (
    Evidence,
    accumulate_chunk,
    extract_vectors,
    score_statistics,
    select_speech_channels,
)
from pylbv.recogniser.identification.mixing import accumulate_with_segments
from pylbv.recogniser.identification.sampling import sample_recording
from pylbv.recogniser.model.effort import ensure_weights
from pylbv.recogniser.model.structure import Model


def identify_utterances(
    model: Model, utterances: Sequence[Utterance], priors: Mapping[str, float], *, detect_mixed: bool = True
) -> Iterator[list[Identification]]:
    """Yield the results of each of `utterances` under `priors`, in order, as soon as they are ready.

    An utterance has one result, or one for each channel with speech if no table lists it. `detect_mixed` also scores
    the segments of long utterances, to find several languages.
    """
    accumulate = partial(_accumulate_utterance, with_segments=detect_mixed)
    # Statistics become vectors, and pass through the classifiers, backends and fusion, in batches.
    scored = process_in_batches(model, utterances, accumulate, score_statistics)
    fallback_channels: dict[str, int] = {}
    for utterance, rows in zip(utterances, scored, strict=True):
        if rows[0].channel and rows[0].frame_count and utterance.channel is None and not utterance.split_channels:
            fallback_channels[utterance.name] = rows[0].channel
        yield decide_channels(model, utterance.name, utterance.path, rows, priors)
    log_fallback_channels(fallback_channels)


def embed_utterances(model: Model, utterances: Sequence[Utterance]) -> list[Evidence]:
    """Return the vectors, and no scores, of the first channel with speech in each of some short `utterances`."""
    ensure_weights(model)
    unsplit = [utterance._replace(split_channels=False) for utterance in utterances]
    return [row for (row,) in process_in_batches(model, unsplit, _accumulate_utterance, extract_vectors)]


def _accumulate_utterance(
    model: Model, utterance: Utterance, recording: Recording | Samples, with_segments: bool = False
) -> Accumulation:
    """Yield any segments of `utterance` in `recording`, and return the statistics of its channels with speech."""
    # A long recording that would be expensive to process is sampled, by the same stages.
    sampled_rows = sample_recording(model, utterance, recording)
    if sampled_rows:
        yield from chain(*(row.segments for row in sampled_rows))
        return sampled_rows

    # Decode on the container's timeline, keep the distinct channels, and cut them into chunks with speech masks.
    blocks = read_channel_blocks(recording, utterance, model.rates)
    spans = cut_chunks(blocks, model.rates, model.detector_rate)
    chunks = chain.from_iterable(spans) if utterance.split_channels else select_first_speech_channel(spans)

    # Run the front ends on each chunk's speech, and sum the statistics by channel.
    totals: dict[int, Evidence] = {}
    for chunk in chunks:
        evidence = accumulate_with_segments(model, chunk) if with_segments else accumulate_chunk(model, chunk)
        total = totals.setdefault(chunk.channel if utterance.split_channels else 0, Evidence())
        total.channel = chunk.channel
        total.add(evidence)
        total.segments += evidence.segments
        yield from (segment for segment in evidence.segments if segment.statistics)  # the others are already scored
    return select_speech_channels(totals.values())
