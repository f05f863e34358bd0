"""Score the speech of a chunk in spans that each hold one language. n windows, K languages.

Short windows locate the changes. An encoder identifies a language far better from one long window than from the mean
of several short ones, so it then encodes each run of similar windows again, as one span.
"""

from collections.abc import Iterator
from itertools import compress, pairwise

import numpy as np

from pylbv.audio.chunks import Chunk
from pylbv.base.progress import wrap_in_progress_bar
from pylbv.base.threads import parallel_map
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.batching import take_batch
from pylbv.recogniser.identification.evidence import Evidence, accumulate_chunk, score_statistics
from pylbv.recogniser.model.effort import apply_effort
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import SegmentOptions
from pylbv.recogniser.segmentation.decoding import compute_switch_rates, run_forward_backward
from pylbv.recogniser.segmentation.windows import TICK_SECONDS, TickSpan, WindowSplitter, group_similar_windows

_SPAN_FACTOR = 3  # the maximum length of a span, over that of a window
_BOUNDARY_CONFIDENCE_THRESHOLD = 0.99
_MIN_BOUNDARY_PAUSE_TICKS = 4  # a change of language at a shorter pause may really lie inside a window

type EvidenceBySpan = dict[TickSpan, Evidence]  # in order of time


def score_chunk(model: Model, chunk: Chunk, splitter: WindowSplitter, options: SegmentOptions) -> EvidenceBySpan:
    """Return the scored spans of the speech that `splitter` found in `chunk`."""
    windows = score_windows(apply_effort(model, "fast"), chunk, splitter, options)
    if not model.encoders:  # statistics are additive, so longer spans would add little
        return windows
    spans = list_spans(windows, options)
    has_larger_encoders = len(model.encoders) > len(apply_effort(model, "fast").encoders)
    pending = [span for span in spans if has_larger_encoders or span not in windows]
    scored = windows | _score_spans(model, chunk, pending)
    return {span: scored[span] for span in spans if span in scored}


def score_windows(model: Model, chunk: Chunk, splitter: WindowSplitter, options: SegmentOptions) -> EvidenceBySpan:
    """Score the speech of `chunk` in short windows, and in halves of those that may hold a change of language."""
    windows = _score_spans(model, chunk, splitter.split_speech(round(options.window / TICK_SECONDS)))
    halves = {window: splitter.split_window(window) for window in _find_uncertain_boundary_windows(windows, options)}
    scored_halves = _score_spans(model, chunk, [half for pair in halves.values() if len(pair) > 1 for half in pair])
    kept = {
        window: evidence
        for window, evidence in windows.items()
        if not any(half in scored_halves for half in halves.get(window, ()))
    }
    return dict(sorted((kept | scored_halves).items()))


def list_spans(windows: EvidenceBySpan, options: SegmentOptions) -> list[TickSpan]:
    """Return the spans that cover each run of similar `windows`."""
    if not windows:
        return []
    ticks, log_likelihoods = _to_arrays(windows)
    edges = group_similar_windows(ticks, log_likelihoods, round(_SPAN_FACTOR * options.window / TICK_SECONDS))
    return [TickSpan(int(ticks[first, 0]), int(ticks[stop - 1, 1])) for first, stop in pairwise(edges)]


def _find_uncertain_boundary_windows(windows: EvidenceBySpan, options: SegmentOptions) -> Iterator[TickSpan]:
    """Yield the uncertain `windows` that lie beside a change of language without a pause."""
    if len(windows) < 2:
        return
    ticks, log_likelihoods = _to_arrays(windows)
    switch_rates = compute_switch_rates(TICK_SECONDS * ticks.mean(axis=1), options.usual_turn)
    labels = run_forward_backward(log_likelihoods, np.ones(log_likelihoods.shape[1]), switch_rates).argmax(axis=1)
    is_abrupt = np.pad((np.diff(labels) != 0) & (ticks[1:, 0] - ticks[:-1, 1] < _MIN_BOUNDARY_PAUSE_TICKS), 1)
    confidences = np.exp(compute_log_posteriors(log_likelihoods))[np.arange(len(labels)), labels]
    yield from compress(windows, (is_abrupt[:-1] | is_abrupt[1:]) & (confidences < _BOUNDARY_CONFIDENCE_THRESHOLD))


def _score_spans(model: Model, chunk: Chunk, spans: list[TickSpan]) -> EvidenceBySpan:
    """Return the scored evidence of those `spans` of `chunk` in which a system of `model` finds speech."""
    accumulated = parallel_map(lambda span: accumulate_chunk(model, span.slice_chunk(chunk)), spans)
    items, scored = iter(wrap_in_progress_bar(accumulated, len(spans))), []
    while batch := take_batch(items):
        score_statistics(model, batch)
        scored += batch
    return {span: item for span, item in zip(spans, scored, strict=True) if item.frame_count}


def _to_arrays(windows: EvidenceBySpan) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 2) ticks of `windows` and their (n, K) log-likelihoods."""
    return np.array(list(windows)), np.array([item.log_likelihoods for item in windows.values()])
