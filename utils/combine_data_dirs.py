#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable


@executable
class CombineDataDirs:
    """Combine data directories. As in Kaldi, the new one is named first.

    Example: utils/combine_data_dirs.py data/train data/callfriend data/lre07
    """

    out_dir: Path = writes("the new directory", form="data")
    data_dirs: tuple[Path, ...] = reads("the directories to combine")

    def run(self) -> None:
        from pylbv.data.tools.bundle import Bundle, combine_bundles

        combine_bundles({path: Bundle.read(path) for path in self.data_dirs}).write(self.out_dir)
