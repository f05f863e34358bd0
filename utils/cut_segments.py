#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.data.experiment.options import declare_bad_share_option


@executable
class CutSegments:
    """Cut each utterance into segments of 30, 10 and 3 s, and list them in 30sec, 10sec and 3sec. No audio is copied.

    Example: utils/cut_segments.py --per-utterance 2 data/calls data/test
    """

    data_dir: Path = reads("the directory to cut")
    out_dir: Path = writes("the new directory", form="data")
    durations: tuple[int, ...] = option((30, 10, 3), "seconds of audio, pauses included", at_least=1)
    per_utterance: int | None = option(None, "at most this many segments of each duration", at_least=1)
    max_bad_share: float = declare_bad_share_option()

    def run(self) -> None:
        from pylbv.data.readers.directory import read_data_directory
        from pylbv.data.tools.cutting import cut_utterances

        directory = read_data_directory(self.data_dir)
        cut_utterances(directory, self.durations, self.per_utterance, self.max_bad_share).write(self.out_dir)
