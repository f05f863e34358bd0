"""`pylbv segment`."""

import logging
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import pylbv
from pylbv.base.options import declare_force_option, option, reads, writes
from pylbv.errors import InputError, escape_control_characters
from pylbv.recogniser.options import ModelAndVadOptions, RequestOptions, SegmentOptions, split_model_argument
from pylbv.recogniser.segmentation.formats import FORMATS, format_timelines
from pylbv.recogniser.segmentation.results import Timeline

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Segment:
    """Tell which language is spoken when, in long recordings.

    Name a model.h5 first, or leave it out for the built-in model. Speech outside --languages is labelled oos.
    An unreadable recording is reported and the rest are still done; the exit status is then 1.

    Example: pylbv segment meeting.flac --timeline meeting.png > meeting.rttm
             pylbv segment interviews/ --format textgrid --output-dir timelines --split-audio
    """

    input: tuple[str, ...] = reads(
        "[MODEL], then audio or video files, directories, manifests, data directories, or - for standard input"
    )
    format: Literal["rttm", "segments", "json", "audacity", "textgrid", "srt", "vtt"] = option(
        "rttm", "segments is Kaldi's table, with the language ending each id"
    )
    output_dir: Path | None = writes("write a file for each recording here, instead of printing", None)
    split_audio: bool = option(False, "also write each language's audio, as LANGUAGE/NAME.flac under --output-dir")
    timeline: Path | None = writes("a plot of one recording's turns: .png, .svg or .pdf", None, form="plot")
    force: bool = declare_force_option()
    request: RequestOptions
    segmentation: SegmentOptions
    model: ModelAndVadOptions

    def run(self) -> int:
        from pylbv.recogniser.segmentation.export import TimelineWriter

        path, inputs = split_model_argument(self.input, required="audio")
        pending = pylbv.load(path, **asdict(self.model)).segment_each(
            dict.fromkeys(inputs), options=self.segmentation, **self.request.to_keywords()
        )
        self._check_output_options(len(pending.utterances))
        writer = self.output_dir and TimelineWriter(
            self.output_dir, self.format, pending.utterances, self.input, split_audio=self.split_audio, force=self.force
        )
        status, json_timelines = 0, []
        for timeline in pending:
            self._log_notes(timeline)
            status |= bool(timeline.error)
            if self.format == "json" and not writer:
                json_timelines.append(timeline)
            elif timeline.error:
                continue
            elif writer:
                writer.write_timeline(timeline)
            else:
                print(format_timelines([timeline], self.format), end="", flush=True)
            if self.timeline and not timeline.error:
                from pylbv.recogniser.segmentation.plot import write_plot

                write_plot(self.timeline, timeline.name, timeline.turns)
        if json_timelines:
            print(format_timelines(json_timelines, self.format), end="")
        return status

    def _check_output_options(self, recording_count: int) -> None:
        """Raise InputError unless the outputs can hold `recording_count` recordings."""
        if self.timeline and self.timeline.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--timeline is {self.timeline}; end its name with .png, .svg or .pdf")
        if self.timeline and recording_count > 1:
            raise InputError(f"--timeline plots one recording, not {recording_count}; name one, or omit the option")
        if self.split_audio and not self.output_dir:
            raise InputError("--split-audio writes files; name their directory with --output-dir")
        if recording_count > 1 and not (self.output_dir or FORMATS[self.format].has_recording_ids):
            raise InputError(f"--format {self.format} holds one recording, not {recording_count}; add --output-dir")

    def _log_notes(self, timeline: Timeline) -> None:
        """Report on stderr the error of `timeline`, its lack of speech, or the track of each of its channels."""
        if timeline.error:
            log.error("%s: %s", timeline.name, timeline.error)
        elif not timeline.turns:
            log.warning("%s: no speech%s", timeline.name, "" if self.model.vad else "; --vad none scores all the audio")
        turns = {turn.channel: turn for turn in timeline.turns if turn.track is not None}
        for turn in turns.values() if timeline.has_channels else ():
            tag = f", tagged {turn.track_language}" if turn.track_language else ""
            note = f"{timeline.name}: Channel {turn.channel + (self.format == 'rttm')} is in track {turn.track}{tag}"
            print(escape_control_characters(note), file=sys.stderr)
