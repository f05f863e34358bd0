"""Replace the experiment in experiment.tar.xz by one from pylbv 0.2.0, commit e22d615, on the archive's own data.

usage: python tests/released/make_experiment.py CHECKOUT WORK

CHECKOUT is that commit, and WORK a new scratch directory.
"""

import io
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from test_experiment import ARCHIVE, PLACEHOLDER, build_flags, extract_archive

if __name__ == "__main__":
    checkout, root = (Path(argument).resolve() for argument in sys.argv[1:])
    extract_archive(root)
    shutil.rmtree(root / "exp")
    for flag in ("--num-gauss=4", "--stop-stage=3"):
        subprocess.run([checkout / "egs/lre11/run.sh", *build_flags(root), flag], check=True, cwd=root)
    with tarfile.open(ARCHIVE, "w:xz") as tar:
        for file in sorted(filter(Path.is_file, root.rglob("*"))):
            content = file.read_bytes().replace(bytes(root), PLACEHOLDER).replace(bytes(checkout), b"/pylbv")
            if file.suffix == ".log":
                content = re.sub(rb" on \S+; threads", b" on host; threads", content)
            member = tarfile.TarInfo(str(file.relative_to(root)))
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
