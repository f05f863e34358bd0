#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable


@executable
class PrepareMgb3:
    """Create the data directories train and test from the Interspeech 2016 split of qcri/dialectID.

    Example: local/prepare_mgb3.py dialectID data/mgb3
    """

    clone: Path = reads("a clone of the repository")
    out_dir: Path = writes("the parent of train and test, each with utt2lang, utt2spk, phones and ivectors")

    def run(self) -> None:
        from pylbv.data.corpora.mgb3 import prepare_mgb3

        prepare_mgb3(self.clone, self.out_dir)
