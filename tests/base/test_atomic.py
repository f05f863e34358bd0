import subprocess
import sys

import pytest

from pylbv.base.files import replace_atomically, write_text


def test_replace_atomically_keeps_old_file_after_failure(tmp_path):
    path = tmp_path / "new directory" / "file"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]


def test_write_text_replaces_link_and_keeps_target(tmp_path):
    (tmp_path / "theirs").write_text("theirs")
    (tmp_path / "ours").symlink_to("theirs")
    write_text(tmp_path / "ours", "ours")
    assert [(tmp_path / name).read_text() for name in ("ours", "theirs")] == ["ours", "theirs"]


def test_write_text_accepts_redirected_stdout(tmp_path):
    script = "from pylbv.base.files import *; write_text(Path('/dev/fd/1'), 'text')"
    with (tmp_path / "out").open("w") as stream:
        subprocess.run([sys.executable, "-c", script], stdout=stream, check=True)
    assert (tmp_path / "out").read_text() == "text"
