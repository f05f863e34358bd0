"""Find out whether an utterance has several languages, from the same spans and decoding as `segment` uses.

An encoder pools up to 15 s into one score, which cannot show a change of language, and segmenting every short clip
would treble its cost. So a clip is segmented only if its voice changes, or an unrelated language also scores well.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pylbv.audio.chunks import Chunk
from pylbv.base.threads import parallel_map
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.evidence import Evidence, accumulate_chunk, score_copies
from pylbv.recogniser.model.effort import apply_effort
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import SegmentOptions
from pylbv.recogniser.segmentation.decoding import compute_switch_rates, decode_spans
from pylbv.recogniser.segmentation.scoring import EvidenceBySpan, list_spans, score_windows
from pylbv.recogniser.segmentation.windows import TickSpan, WindowSplitter
from pylbv.systems.neural.cascade import list_encoder_spans

_SEGMENTED_SECONDS = 6, 30  # the range of speech; fixed segments are enough for more
# A clip is segmented if its spectral change, less this weight times its language's lead in nats, exceeds the threshold.
_LEAD_WEIGHT, _CHANGE_THRESHOLD = 0.6, 5.0
_OUT_OF_SET_LEAD = 10.0  # a usual lead, for speech in which no language leads because the model lacks it
_MIN_SPLIT_GAIN = 3.0  # nats; with less, encoding the spans hardly ever confirms a second language
_FRAME_SECONDS = 0.032
_BAND_EDGES = np.unique(np.geomspace(2, 120, 24).astype(int))  # FFT bins, from 60 to 3,750 Hz
_MAX_INDEPENDENT_FRAMES = 400  # one voice drifts too, so further frames are no more evidence of a change
# Other languages must beat the commonest by the margin, in nats, for this fraction of the speech or these seconds.
_MIXED_MARGIN, _MIXED_FRACTION, _MIXED_SECONDS = 5.0, 0.15, 60
_MIN_REPORTED_FRACTION = 0.03  # for a language with under `_MIXED_SECONDS`


def accumulate_with_segments(model: Model, chunk: Chunk) -> Evidence:
    """Return the statistics of `chunk`, with segments that end at the changes of language if it may have any."""
    total = accumulate_chunk(model, chunk, with_segments=True)
    systems = {name: system for name, system in model.systems.items() if list_encoder_spans(system.extractor)}
    if not (systems and _SEGMENTED_SECONDS[0] <= total.frame_count * model.frame_seconds <= _SEGMENTED_SECONDS[1]):
        return total
    encoder_model = model if len(systems) == len(model.systems) else replace(model, systems=systems)
    (probe,) = score_copies(encoder_model, [total])
    change = compute_spectral_change(chunk.select_speech(model.cepstral.rate, model.vad), model.cepstral.rate)
    lead = _OUT_OF_SET_LEAD if probe.is_out_of_set else _compute_lead(model, probe.log_likelihoods)
    if change - _LEAD_WEIGHT * lead < _CHANGE_THRESHOLD:
        return total
    options = SegmentOptions()
    splitter = WindowSplitter.from_chunk(model, chunk, options.hop)
    windows = score_windows(apply_effort(encoder_model, "fast"), chunk, splitter, options)
    spans = list_spans(windows, options)
    if len(spans) > 1 and compute_split_gain(windows, spans) >= _MIN_SPLIT_GAIN:
        # A span is often a single window, whose scores are final if the model has only that encoder.
        scored = windows if encoder_model is model and len(model.encoders) == 1 else {}
        segments = parallel_map(
            lambda span: scored.get(span) or accumulate_chunk(model, span.slice_chunk(chunk)), spans
        )
        total.segments = [segment for segment in segments if segment.frame_count]
    return total


def compute_spectral_change(samples: np.ndarray, sample_rate: int) -> float:
    """Return the largest change in the mean spectral shape of `samples` at any point near their middle.

    It is the squared Mahalanobis distance between the two sides, scaled so that one voice gives about 6.
    """
    width = round(_FRAME_SECONDS * sample_rate)
    frames = samples[: len(samples) // width * width].reshape(-1, width)
    powers = np.abs(np.fft.rfft(frames * np.hanning(width), max(width, 256))[:, :129]) ** 2
    slopes = np.diff(np.log1p(np.add.reduceat(powers, _BAND_EDGES, axis=1)), axis=1)
    slopes -= slopes.mean(axis=0)
    cuts = (len(slopes) * np.linspace(0.2, 0.8, 13)).astype(int)
    sums = np.cumsum(slopes, axis=0)[cuts - 1]
    distances = ((sums @ np.linalg.pinv(np.cov(slopes.T), hermitian=True)) * sums).sum(axis=1)
    return float((distances / (cuts * (len(slopes) - cuts))).max() * np.sqrt(min(len(slopes), _MAX_INDEPENDENT_FRAMES)))


def compute_split_gain(windows: EvidenceBySpan, spans: list[TickSpan]) -> float:
    """Return the nats by which `windows` prefer a language for each of `spans` to one language for all."""
    is_member = np.array([[span.start <= window.start < span.stop for window in windows] for span in spans])
    span_scores = is_member @ np.array([evidence.log_likelihoods for evidence in windows.values()])
    return float(span_scores.max(axis=1).sum() - span_scores.sum(axis=0).max())


def _compute_lead(model: Model, log_likelihoods: np.ndarray) -> float:
    """Return the nats by which the best of `log_likelihoods` leads the languages of other branches, or else any."""
    branches, order = dict(model.branches), np.argsort(-log_likelihoods)
    names = np.array([branches.get(language, language) for language in model.languages])[order]
    rivals = [*order[names != names[0]], *order[1:], order[0]]
    return float(log_likelihoods[order[0]] - log_likelihoods[rivals[0]])


def estimate_mixture(model: Model, evidence: Evidence, priors: Mapping[str, float]) -> dict[str, float]:
    """Return each language's fraction of the speech of `evidence`, from the largest, or nothing if it is not mixed.

    Languages outside `priors` count as `oos`.
    """
    segments = [segment for segment in evidence.segments if segment.frame_count]
    if len(segments) < 2:
        return {}
    seconds = model.frame_seconds * np.array([segment.frame_count for segment in segments])
    weights = seconds / seconds.sum()
    absolute_fraction = _MIXED_SECONDS / (evidence.frame_count * model.frame_seconds)  # the segments may be a sample
    scores = np.array([segment.log_likelihoods for segment in segments])
    commonest = np.bincount(scores.argmax(axis=1), weights).argmax()
    is_clearly_other = scores.max(axis=1) - scores[:, commonest] > _MIXED_MARGIN
    min_fraction = min(_MIXED_FRACTION, absolute_fraction)
    if weights[is_clearly_other].sum() < min_fraction:
        return {}
    switch_rates = compute_switch_rates(np.cumsum(seconds) - seconds / 2, SegmentOptions.usual_turn)
    labels = decode_spans(model.languages, segments, priors, switch_rates).labels
    fractions = {str(label): float(weights[labels == label].sum()) for label in np.unique(labels)}
    reported = {
        label: fraction
        for label, fraction in sorted(fractions.items(), key=lambda entry: -entry[1])
        if fraction >= min(_MIN_REPORTED_FRACTION, absolute_fraction)
    }
    majority = labels[compute_log_posteriors(scores)[:, commonest].argmax()]
    is_minority = np.isin(labels, list(reported)) & (labels != majority)
    return reported if len(reported) > 1 and weights[is_clearly_other & is_minority].sum() >= min_fraction else {}
