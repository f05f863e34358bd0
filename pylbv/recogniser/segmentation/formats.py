"""Format timelines for scoring tools, annotation tools and players."""

import html
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from pylbv.recogniser.segmentation.results import Timeline, Turn


def format_timelines(timelines: Sequence[Timeline], format_name: str) -> str:
    """Return `timelines` as the text of a file in the format `format_name`."""
    if format_name == "json":
        return json.dumps(list(map(asdict, timelines)), indent=1) + "\n"
    return "".join(f"{line}\n" for timeline in timelines for line in FORMATS[format_name].iterate_lines(timeline))


def _iterate_rttm_lines(timeline: Timeline) -> Iterator[str]:
    """Yield records of type SPEAKER, which scoring tools read. RTTM counts channels from 1."""
    for turn in timeline.turns:
        span = f"{turn.channel + 1} {turn.start:.2f} {turn.end - turn.start:.2f}"
        yield f"SPEAKER {timeline.recording} {span} <NA> <NA> {turn.language} {turn.probability:.3f} <NA>"


def _iterate_segments_lines(timeline: Timeline) -> Iterator[str]:
    """Yield the rows of Kaldi's `segments` table, with the language ending each id."""
    has_channels = timeline.has_channels
    for turn in timeline.turns:
        suffix, column = (f"-ch{turn.channel}", f" {turn.channel}") if has_channels else ("", "")
        key = f"{timeline.name}{suffix}-{round(100 * turn.start):08}-{round(100 * turn.end):08}-{turn.language}"
        yield f"{key} {timeline.recording} {turn.start:.2f} {turn.end:.2f}{column}"


def _iterate_audacity_lines(timeline: Timeline) -> Iterator[str]:
    for turn, label in _label_turns(timeline):
        yield f"{turn.start:.6f}\t{turn.end:.6f}\t{label}"


def _iterate_srt_lines(timeline: Timeline) -> Iterator[str]:
    for number, (turn, label) in enumerate(_label_turns(timeline), 1):
        yield from (str(number), _format_cue_times(turn).replace(".", ","), label, "")


def _iterate_vtt_lines(timeline: Timeline) -> Iterator[str]:
    yield from ("WEBVTT", "")
    for turn, label in _label_turns(timeline):
        yield from (_format_cue_times(turn), html.escape(label, quote=False), "")


def _iterate_textgrid_lines(timeline: Timeline) -> Iterator[str]:
    """Yield Praat's long text format, with a tier for each channel. A tier has empty intervals between its turns."""
    channels = sorted({turn.channel for turn in timeline.turns}) or [0]
    end = max(timeline.end, 0.001)  # Praat rejects an empty time range
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}")
    yield from ("tiers? <exists>", f"size = {len(channels)}", "item []:")
    for tier_number, channel in enumerate(channels, 1):
        texts = {0.0: ""}  # by start time
        for turn in timeline.turns:
            if turn.channel == channel:
                texts |= {turn.start: turn.language_name.replace('"', '""'), turn.end: ""}
        texts.pop(end, None)
        name = f"language-ch{channel}" if timeline.has_channels else "language"
        yield f"    item [{tier_number}]:"
        header = 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", f"xmax = {end}"
        yield from (8 * " " + line for line in (*header, f"intervals: size = {len(texts)}"))
        for number, (start, stop) in enumerate(zip(texts, [*texts, end][1:], strict=True), 1):
            yield f"        intervals [{number}]:"
            yield from (12 * " " + line for line in (f"xmin = {start}", f"xmax = {stop}", f'text = "{texts[start]}"'))


def _label_turns(timeline: Timeline) -> list[tuple[Turn, str]]:
    """Return each turn of `timeline` with its language's name, after its channel if there are several."""
    template = "ch{0.channel}: {0.language_name}" if timeline.has_channels else "{0.language_name}"
    return [(turn, template.format(turn)) for turn in timeline.turns]


def _format_cue_times(turn: Turn) -> str:
    """Return the span of `turn` as `00:00:01.500 --> 00:01:02.000`."""
    times = (divmod(round(1000 * seconds), 60_000) for seconds in (turn.start, turn.end))
    return " --> ".join(f"{minutes // 60:02}:{minutes % 60:02}:{millis / 1000:06.3f}" for minutes, millis in times)


class Format(NamedTuple):
    suffix: str
    has_recording_ids: bool  # so one file can hold several recordings
    iterate_lines: Callable[[Timeline], Iterator[str]] = lambda _: iter(())


FORMATS = {
    "rttm": Format(".rttm", True, _iterate_rttm_lines),
    "segments": Format(".segments", True, _iterate_segments_lines),
    "json": Format(".json", True),
    "audacity": Format(".txt", False, _iterate_audacity_lines),
    "textgrid": Format(".TextGrid", False, _iterate_textgrid_lines),
    "srt": Format(".srt", False, _iterate_srt_lines),
    "vtt": Format(".vtt", False, _iterate_vtt_lines),
}
