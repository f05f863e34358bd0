"""Record the size and modification time of each file that a data set names, also inside pipes. No pipe is run."""

import glob
import os
import re
import shutil
import stat
import subprocess
from functools import cache
from pathlib import Path

from pylbv.audio.source import PATH_HINT, Source

SPECIAL_FILE = "special"  # the signature of a device or a named pipe
_UNREADABLE = "unreadable"
_SHELL_WORD = re.compile(r""">+\s*\S+|((?:'[^']*'|"[^"]*"|\\.|[^\s'"\\|<>;()&])+)""")  # what follows > is an output
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
# The first word of a command, unless the command could continue without it.
_PROGRAM = re.compile(r"([\w./+-]+)(?:\s(?!.*(?:;|\|\|))|$)")


class FileTracker:
    """Accumulates the signatures of files, by which a later run detects changes."""

    def __init__(self) -> None:
        self.signatures: dict[str, str] = {}  # "size mtime", by absolute path
        self.inodes: dict[str, tuple[int, int]] = {}  # with the device, by absolute path
        self.opaque_pipes: list[str] = []  # the pipes that name no file
        self._errors: dict[str, str] = {}
        self._working_directory = str(Path.cwd())
        self._record_word_cached, self._is_installed = cache(self._record_word), cache(_is_installed)

    def record_source(self, source: Source) -> str:
        """Record the files of `source`, and return an error message if it is certainly unreadable."""
        if source.command is None:
            if source.path not in self.signatures:
                self.signatures[source.path] = self._compute_signature(source.path)
            return self._errors.get(source.path, "")
        names_file = self._record_command(source.command, [self._working_directory])
        program = _PROGRAM.match(source.command)
        if program and not self._is_installed(program[1]):
            self.signatures[program[1]] = _UNREADABLE  # so that installing it counts as a change
            return f"'{source}' would end with exit status 127 ({program[1]}: not found); install it, or add it to PATH"
        if not names_file:
            self.opaque_pipes.append(str(source))
        return ""

    def _record_command(self, command: str, directories: list[str]) -> bool:
        """Record the files that `command` names, and return whether there is any besides its program.

        Names are relative to any of `directories`, which grow as in `cd a && cat x`.
        """
        names_file = False
        for index, word in enumerate(filter(None, _SHELL_WORD.findall(command))):
            is_file, entered, inner = self._record_word_cached(word, tuple(directories))
            directories += (directory for directory in entered if directory not in directories)
            names_file |= (index > 0 and is_file) or (bool(inner) and self._record_command(inner, directories))
        return names_file

    def _record_word(self, word: str, directories: tuple[str, ...]) -> tuple[bool, list[str], str]:
        """Record the files that `word` may name. Return whether any exists, its directories, and any nested command."""
        unquoted = _QUOTING.sub(lambda quoted: quoted[quoted.lastindex or 0], word)
        names = {unquoted, unquoted.partition("=")[2], os.path.expanduser(os.path.expandvars(unquoted))} - {""}  # noqa: PTH111
        if unquoted == word and re.search(r"[*?]", word):
            names = {name for root in directories for text in names for name in glob.glob(text, root_dir=root)}  # noqa: PTH207
        paths = {make_absolute(name, directory) for name in names for directory in directories}
        files = list(filter(os.path.isfile, paths))
        self.signatures |= {path: self._compute_signature(path) for path in files}
        inner = unquoted if " " in unquoted and unquoted != word and not files else ""
        return bool(files), sorted(filter(os.path.isdir, paths.difference(files))), inner

    def _compute_signature(self, path: str) -> str:
        """Return the size and modification time of `path` as text, or record why it is unreadable."""
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each of many files costs more than the stat)
            if status.st_mode & 0o444 == 0o444 or os.access(path, os.R_OK):
                self.inodes[path] = status.st_dev, status.st_ino
                return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else SPECIAL_FILE
            reason: str | None = "Permission denied"
        except OSError as error:
            reason = error.strerror
        self._errors[path] = f"{path}: {reason}; {PATH_HINT}"
        return _UNREADABLE


def _is_installed(program: str) -> bool:
    command = ["bash", "-c", 'type -t -- "$1"', "bash", program]  # it may be a keyword or a function
    return bool(shutil.which(program)) or not subprocess.run(command, input=b"", capture_output=True).returncode


def make_absolute(path: str, working_directory: str) -> str:
    """Return `path`, which may be relative to `working_directory`, in normal form. A link keeps its name."""
    path = path if path.startswith("/") else f"{working_directory}/{path}"
    if "/../" in path:  # after a link, .. is not the lexical parent
        return f"{os.path.realpath(Path(path).parent).rstrip('/')}/{Path(path).name}"
    return os.path.normpath(path) if "/./" in path or "//" in path else path
