"""Fill an output directory with a timeline file for each utterance, and with the audio of each language."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import soundfile

from pylbv.audio.streams import Stream
from pylbv.base.files import replace_atomically, write_text
from pylbv.base.safety import (
    Output,
    check_outputs,
    check_outside_inputs,
    read_registered_files,
    register_files,
    remove_with_parents,
)
from pylbv.data.readers.utterances import Utterance, open_recordings, read_channel_blocks
from pylbv.errors import InputError
from pylbv.recogniser.segmentation.formats import FORMATS, format_timelines
from pylbv.recogniser.segmentation.results import Timeline, Turn

_MAX_STEM_BYTES = 200  # file systems allow 255, and suffixes follow


class TimelineWriter:
    """Writes NAME.SUFFIX for each utterance and, with `split_audio`, LANGUAGE/NAME.flac, which `train` can read."""

    def __init__(
        self,
        directory: Path,
        format_name: str,
        utterances: Sequence[Utterance],
        inputs: Sequence[str],
        *,
        split_audio: bool,
        force: bool,
    ) -> None:
        """Check, before any work, that `directory` can take the files of `utterances`, as listed from `inputs`."""
        self._directory, self._format_name, self._split_audio, self._force = directory, format_name, split_audio, force
        self._stems = assign_file_stems(utterance.name for utterance in utterances)
        self._utterances = {utterance.name: utterance for utterance in utterances}
        self._input_directories = [name for name in inputs if Path(name).is_dir()]
        self._input_files = [name for name in inputs if not Path(name).is_dir()]
        self._input_files += {utterance.path for utterance in utterances if utterance.path}
        if split_audio:
            check_outside_inputs(directory, inputs)
            for utterance in utterances:
                if isinstance(utterance.audio, Stream):
                    raise InputError(f"--split-audio reads {utterance.name} twice, but it is a pipe; save it to a file")
        self._claim_files([stem + FORMATS[format_name].suffix for stem in self._stems.values()], dry_run=True)
        directory.mkdir(parents=True, exist_ok=True)

    def write_timeline(self, timeline: Timeline) -> None:
        """Write the files of `timeline`. Users correct timelines, so a different one is replaced only by force."""
        name = self._stems[timeline.name] + FORMATS[self._format_name].suffix
        path, text = self._directory / name, format_timelines([timeline], self._format_name)
        if not self._force and path.is_file() and path.read_bytes() != text.encode():
            raise InputError(
                f"{path} differs from the new timeline, and may hold your corrections; "
                "name another output directory, or replace it with --force"
            )
        register_files(self._directory, [name], force=self._force)
        write_text(path, text)
        if self._split_audio:
            self._write_audio(timeline)

    def _write_audio(self, timeline: Timeline) -> None:
        """Write the audio of each channel and language of `timeline`, and remove what an earlier run wrote for it."""
        stem, utterance = self._stems[timeline.name], self._utterances[timeline.name]
        subdirectories = assign_file_stems(sorted({turn.language for turn in timeline.turns}))
        names = {
            (turn.channel, turn.language): f"{subdirectories[turn.language]}/{stem}"
            + (f".ch{turn.channel}.flac" if timeline.has_channels else ".flac")
            for turn in timeline.turns
        }
        pattern = re.compile(rf"[^/]+/{re.escape(stem)}(\.ch\d+)?\.flac")
        stale = set(filter(pattern.fullmatch, read_registered_files(self._directory))).difference(names.values())
        self._claim_files([*names.values(), *stale])
        for channel in sorted({turn.channel for turn in timeline.turns}):
            turns = [turn for turn in timeline.turns if turn.channel == channel]
            paths = {turn.language: self._directory / names[channel, turn.language] for turn in turns}
            write_language_audio(utterance._replace(channel=channel), turns, paths)
        for name in stale:
            remove_with_parents(self._directory, name)

    def _claim_files(self, names: list[str], dry_run: bool = False) -> None:
        """Register `names` as ours, unless `dry_run`. Raise InputError if one is an input or a file of the user's."""
        check_outputs([Output(self._directory / name) for name in names], self._input_files, force=True)
        if self._force:  # in an input directory, only registered files are replaced
            unregistered = sorted(set(names) - read_registered_files(self._directory))
            outputs = [Output(self._directory / name) for name in unregistered]
            check_outputs(outputs, self._input_directories, force=True)
        register_files(self._directory, names, force=self._force, dry_run=dry_run)


def assign_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a portable file stem for each of `names`. They differ even on a file system that ignores case."""
    stems, taken = {}, set()
    for name in names:
        portable = re.sub(r'[\\/:*?"<>|]|^\.|\.(?=ch\d+$)', "_", name)
        stem = base = portable.encode(errors="replace")[-_MAX_STEM_BYTES:].decode(errors="ignore")
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


def write_language_audio(utterance: Utterance, turns: Sequence[Turn], paths: Mapping[str, Path]) -> None:
    """Join the `turns` of the channel of `utterance` in a FLAC file for each language in `paths`, at its own rate."""
    for _, recording in open_recordings([utterance]):
        rate = round(recording.rate)
        position = round(utterance.segment.start * rate) if utterance.segment else 0
        spans = [(round(turn.start * rate), round(turn.end * rate), turn.language) for turn in turns]
        with ExitStack() as stack:
            files = {}
            for language, path in paths.items():
                stream = stack.enter_context(stack.enter_context(replace_atomically(path)).open("wb"))
                files[language] = stack.enter_context(
                    soundfile.SoundFile(stream.fileno(), "w", rate, 1, "PCM_24", format="FLAC", closefd=False)
                )
            for block in read_channel_blocks(recording, utterance, [rate]):
                (signal,) = block.channels.values()
                for start, stop, language in spans:
                    if start < position + len(signal[rate]) and stop > position:
                        files[language].write(signal[rate][max(start - position, 0) : stop - position] / 32768)
                position += len(signal[rate])
