#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.data.corpora.options import NistColumns


@executable
class PrepareNistData:
    """Create a data directory from a NIST key and a tree of audio files.

    Example: local/prepare_nist_data.py --duration-column 3 key.csv corpora/lre11 data/lre11
    """

    key: Path = reads("a line for each segment, with commas, tabs, semicolons or whitespace between its columns")
    audio: Path = reads("the directory that contains SEGMENT.sph or SEGMENT.flac files, at any depth")
    out_dir: Path = writes("the data directory", form="data")
    columns: NistColumns

    def run(self) -> None:
        from pylbv.data.corpora.nist import prepare_nist

        prepare_nist(self.key, self.audio, self.out_dir, self.columns)
