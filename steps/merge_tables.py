#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.base.tables import merge_tables


@executable
class MergeTables:
    """Merge text tables, such as scp files, into one sorted table. No key may be in two of them.

    Example: steps/merge_tables.py train_all/feats.scp train/feats.scp background/feats.scp
    """

    merged: Path = writes("the merged table")
    tables: tuple[Path, ...] = reads("the tables")

    def run(self) -> None:
        merge_tables(self.tables, self.merged)
