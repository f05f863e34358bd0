#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.data.corpora.options import VoxLinguaOptions


@executable
class PrepareVoxlingua107:
    """Create the data directories train, dev, test and verified from VoxLingua107. Each video counts as a speaker.

    dev and test are videos held out of the training directories, and verified is the corpus's official development set.

    Example: local/prepare_voxlingua107.py --hours 10 corpora/voxlingua107 data
    """

    corpus: Path = reads("the directory that contains CODE/ or train/CODE/ for each language, and dev/CODE/")
    out_dir: Path = writes("the parent of the data directories", form="data")
    options: VoxLinguaOptions

    def run(self) -> None:
        from pylbv.data.corpora.voxlingua107 import prepare_voxlingua107

        prepare_voxlingua107(self.corpus, self.out_dir, self.options)
