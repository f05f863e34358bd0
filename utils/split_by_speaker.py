#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class SplitBySpeaker:
    """Split a data directory into two parts with no speaker or recording in common.

    Example: utils/split_by_speaker.py --share 0.2 data/all data/train data/test
    """

    data_dir: Path = reads("the directory to split")
    rest_dir: Path = writes("the new directory of the remaining speakers", form="data")
    held_out_dir: Path = writes("the new directory of the held-out speakers", form="data")
    share: float = option(0.2, "approximate fraction of each language's utterances to hold out", at_least=0, at_most=1)
    seed: int = option(0, "the random seed")

    def run(self) -> None:
        from pylbv.data.tools.bundle import Bundle, write_bundles
        from pylbv.data.tools.selection import hold_out_speakers

        rest, held_out = hold_out_speakers(Bundle.read(self.data_dir), self.share, self.seed)
        write_bundles({self.rest_dir: rest, self.held_out_dir: held_out})
