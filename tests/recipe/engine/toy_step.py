#!/usr/bin/env python3
import logging
import os
import subprocess
from pathlib import Path

from pylbv.base.files import write_text
from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.errors import InputError


@executable
class ToyStep:
    """Copy a table, with a suffix on each line. Files in $TOY_CONTROL, named after the copy, make it misbehave."""

    table: Path = reads("the table")
    copy: Path = writes("its copy")
    suffix: str = option("", "for each line")
    shard: Shard = declare_shard_option()

    def run(self) -> None:
        control = Path(os.environ["TOY_CONTROL"]) / self.copy.name
        with (control.parent / "trace").open("a") as trace:
            print(self.copy.name, file=trace)
        if Path(f"{control}.warn").exists():
            logging.getLogger("pylbv").warning("two lines\nof warning")
            logging.getLogger("pylbv").info("only for the log")
        if Path(f"{control}.fail").exists():
            raise InputError("a bad table;\nfix it")
        if Path(f"{control}.hold").exists():
            script = 'echo $PPID $$ >"$0.tmp"; mv "$0.tmp" "$0.pids"; while [ -e "$0.hold" ]; do sleep 0.05; done'
            subprocess.run(["sh", "-c", script, control])
        lines = self.shard.select_items(self.table.read_text().splitlines())
        write_text(self.copy, "".join(f"{line}{self.suffix}\n" for line in lines))
