"""Using a model needs nothing of POSIX. Windows is simulated, by hiding what Python lacks there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pylbv.base.installation import ROOT

TINY = ROOT / "tests/recogniser/tiny_model"
RELEASED = ROOT / "tests/released"
WINDOWS = r"""
import builtins, json, re, sys, types, warnings

ABSENT = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
LACKING = {
    "os": "ch(own|root) fch(dir|own|mod) f?statvfs fork.* get(e?[gu]id|groups|loadavg|pg.*|priority|sid) killpg lockf "
    "mk(fifo|nod) nice openpty p(read|write)v? (read|write)v pipe2 posix_.* register_at_fork sched_.* sendfile "
    "set(sid|pg.*) sysconf uname wait([34]|id)? .*xattr memfd_create W[A-Z]+ O_(CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK)",
    "signal": "SIG(?!ABRT|FPE|ILL|INT|SEGV|TERM|_).* alarm pause pthread_.* setitimer",
    "mmap": "(MAP|PROT|MADV)_.*",
    "select": "select e?poll",  # there, select takes sockets only
    "socket": "AF_UNIX",
}

def import_as_on_windows(name, scope=None, *rest, real=builtins.__import__, **keywords):
    # Other libraries have separate code for Windows, so only pylbv's imports are restricted.
    is_ours = (scope or {}).get("__name__", "").startswith("pylbv")
    if is_ours and name in ABSENT:
        raise ModuleNotFoundError(name)
    module = real(name, scope, *rest, **keywords)
    if not (is_ours and name in LACKING):
        return module
    lacks = re.compile(LACKING[name].replace(" ", "|")).fullmatch
    return types.SimpleNamespace(**{key: value for key, value in vars(module).items() if not lacks(key)})

builtins.__import__ = import_as_on_windows
warnings.filterwarnings("error", category=EncodingWarning, module="pylbv")  # there, the default is not UTF-8

import pylbv
from pylbv.cli.main import main

neural, encoder, clip, commands = json.loads(sys.argv[1])
assert pylbv.load(neural, encoder=encoder).identify(clip).language
print(json.dumps([main(command) for command in commands]))
assert "kaldiio" not in sys.modules  # docs/limits.md says which commands load it, because of its licence
"""
EXPECTED_OUTPUTS = {
    "--help": "identify",
    "info model.h5": "languages",
    "identify model.h5 clips": "łódź",
    "identify model.h5 - --format=json": '"language"',
    "segment model.h5 clips/ba.flac --timeline=turns.png": "ba",
    "enroll model.h5 --drop=ab -o new.h5": "",
    "score scores.tsv key": "Cavg",
}


@pytest.fixture(scope="module")
def on_windows(tmp_path_factory):
    """Return the commands' exit statuses, and the completed process."""
    directory = Path(shutil.copytree(TINY, tmp_path_factory.mktemp("windows") / "tiny"))
    shutil.copy(directory / "clips/aa.flac", directory / "clips/łódź.flac")
    (directory / "key").write_text("".join(f"{name} {name}\n" for name in ("aa", "ab", "ba", "bb")))
    commands = [command.split() for command in (*EXPECTED_OUTPUTS, "run", "train clips -o new.h5")]
    neural = [str(RELEASED / name) for name in ("format_1/models/neural.h5", "whisper", "clips/czech.flac")]
    python = [sys.executable, "-X", "warn_default_encoding", "-c", WINDOWS, json.dumps([*neural, commands])]
    # A redirected stream has the code page's encoding, and there is no bash.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "cp1252", "PATH": ""}
    with (directory / "clips/aa.flac").open("rb") as stdin:
        result = subprocess.run(
            python, cwd=directory, env=environment, stdin=stdin, capture_output=True, encoding="utf-8"
        )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result


def test_model_commands_work_on_windows(on_windows):
    statuses, result = on_windows
    assert statuses[: len(EXPECTED_OUTPUTS)] == [0] * len(EXPECTED_OUTPUTS), result.stderr
    assert all(words in result.stdout for words in EXPECTED_OUTPUTS.values())


def test_training_commands_name_wsl_on_windows(on_windows):
    statuses, result = on_windows
    assert statuses[len(EXPECTED_OUTPUTS) :] == [1, 1] and result.stderr.count("WSL") == 2
