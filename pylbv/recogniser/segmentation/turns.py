"""The path of a recording from its file to its language turns: score spans of speech, then decode them together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pylbv.audio.chunks import cut_chunks
from pylbv.audio.source import Track, UnusableAudioError
from pylbv.audio.speech import fill_short_pauses, find_runs
from pylbv.data.readers.utterances import Utterance, open_recordings, read_channel_blocks
from pylbv.errors import InputError
from pylbv.recogniser.identification.decisions import format_language
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import SegmentOptions
from pylbv.recogniser.segmentation.decoding import compute_switch_rates, decode_spans
from pylbv.recogniser.segmentation.results import Timeline, Turn
from pylbv.recogniser.segmentation.scoring import EvidenceBySpan, score_chunk
from pylbv.recogniser.segmentation.windows import TICK_SECONDS, TickSpan, WindowSplitter

_MIN_SPEECH_TICKS = 3
_FULL_SCALE_SECONDS = 3  # a span with less speech is often an outlier that fitted neither neighbour, so it counts less
_SPAN_SWITCH_FACTOR = 2.5  # an encoder's spans end where the scores change, which makes a switch more likely there
_WINDOW_SCALE = 1.5  # of the log-likelihoods of a model without an encoder; a scale of 1 lost short turns
# Such a model repeats its errors in all of a speaker's windows, so small leads of a non-candidate must not accumulate.
_WINDOW_NON_CANDIDATE_PENALTY = 0.5  # nats


@dataclass
class ChannelScores:
    """What has been found in one channel. Ticks count from the start of the utterance."""

    channel: int = 0
    track: Track | None = None
    speech_ticks: list[int] = field(default_factory=list)
    spans: EvidenceBySpan = field(default_factory=dict)


def segment_utterance(
    model: Model, utterance: Utterance, priors: Mapping[str, float], options: SegmentOptions
) -> Timeline:
    """Return the turns of each distinct channel of `utterance`, in the languages of `priors` or `oos`, or its error."""
    failure = partial(Timeline, utterance.name, utterance.name, utterance.path, 0.0, [])
    if isinstance(utterance.audio, InputError):
        return failure(error=str(utterance.audio))
    try:
        channels, seconds = _score_channels(model, utterance, options)
    except UnusableAudioError as error:
        return failure(error=" ".join(str(error).split()))
    recording_id, start = utterance.segment[:2] if utterance.segment else (utterance.name, 0.0)
    time_range = start, start + seconds
    turns = [turn for scores in channels for turn in find_turns(model, scores, priors, options, time_range)]
    turns.sort(key=lambda turn: (turn.start, turn.channel))
    return Timeline(utterance.name, recording_id, utterance.path, round(start + seconds, 3), turns)


def _score_channels(model: Model, utterance: Utterance, options: SegmentOptions) -> tuple[list[ChannelScores], float]:
    """Return the scored spans of each distinct channel of `utterance`, and its duration in seconds."""
    channels: dict[int, ChannelScores] = {}
    seconds = 0.0
    for _, recording in open_recordings([utterance]):
        blocks = read_channel_blocks(recording, utterance, model.rates)
        for chunks in cut_chunks(blocks, model.rates, model.detector_rate):
            offset = round(seconds / TICK_SECONDS)
            for chunk in chunks:
                splitter = WindowSplitter.from_chunk(model, chunk, options.hop)
                scores = channels.setdefault(chunk.channel, ChannelScores(chunk.channel))
                scores.track = recording.get_track(chunk.channel)
                scores.speech_ticks += (offset + np.flatnonzero(splitter.speech)).tolist()
                for (first, stop), evidence in score_chunk(model, chunk, splitter, options).items():
                    scores.spans[TickSpan(offset + first, offset + stop)] = evidence
            seconds += chunks[0].seconds
    return list(channels.values()), seconds


def find_turns(
    model: Model,
    scores: ChannelScores,
    priors: Mapping[str, float],
    options: SegmentOptions,
    time_range: tuple[float, float],
) -> list[Turn]:
    """Decode one channel's `scores` under `priors`, and return its turns within the utterance's `time_range`."""
    if not scores.spans:
        return []
    speech = fill_short_pauses(np.bincount(scores.speech_ticks) > 0, round(options.longest_pause / TICK_SECONDS))
    for start, stop in find_runs(speech):
        speech[start:stop] &= stop - start >= _MIN_SPEECH_TICKS
    ticks = np.array(list(scores.spans))
    usual_turn = options.usual_turn / (_SPAN_SWITCH_FACTOR if model.encoders else 1)
    switch_rates = compute_switch_rates(TICK_SECONDS * ticks.mean(axis=1), usual_turn)
    spans = list(scores.spans.values())
    seconds = model.frame_seconds * np.array([[span.frame_count] for span in spans])
    scales = np.minimum(seconds / _FULL_SCALE_SECONDS, 1) if model.encoders else _WINDOW_SCALE
    penalty = 0.0 if model.encoders else _WINDOW_NON_CANDIDATE_PENALTY
    decoding = decode_spans(model.languages, spans, priors, switch_rates, scales, penalty)
    languages, span_labels = np.unique(decoding.labels, return_inverse=True)
    nearest_spans = np.searchsorted((ticks[:-1, 1] + ticks[1:, 0]) // 2, np.arange(len(speech)), "right")
    labels = np.where(speech, span_labels[nearest_spans], -1)
    times = np.minimum(time_range[0] + TICK_SECONDS * np.arange(len(speech) + 1), time_range[1]).round(3).tolist()
    return [
        Turn(
            start=times[start],
            end=times[stop],
            language=str(languages[labels[start]]),
            probability=float(decoding.probabilities[nearest_spans[start:stop]].mean()),
            channel=scores.channel,
            track=scores.track.number if scores.track else None,
            track_language=scores.track.language if scores.track else None,
            language_name=format_language(model.get_language_name(str(languages[labels[start]]))),
        )
        for start, stop in find_runs(labels)
        if speech[start]
    ]
