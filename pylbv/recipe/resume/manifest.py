"""The manifest of the files that the recipe wrote in an experiment. No other file is replaced, moved or deleted."""

import hashlib
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from shutil import move

from pylbv.base.files import write_text
from pylbv.base.safety import Output, build_overwrite_error, is_replaceable, remove_with_parents
from pylbv.errors import InputError
from pylbv.recipe.resume.records import fingerprint_file, walk_files
from pylbv.recipe.resume.step import JOB_PATTERN, Step

_RESULTS = ("model.h5", "report.html", "results", "scores", "cross_validation", "studies", "skipped")


class Manifest:
    """Entries are relative to the experiment `exp`, so they hold for a copy. The caller serialises access.

    A user may save a file over a model or a top-level result, so those entries hold a fingerprint and a digest. Any
    other file that has changed counts as damaged, and is rewritten.
    """

    def __init__(self, exp: Path) -> None:
        self._exp, self._file = exp, exp / ".records" / "written.json"
        self._entries: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):
            self._entries = json.loads(self._file.read_bytes())
        results = [exp / name for name in self._entries if name.partition("/")[0] in _RESULTS]
        self.initial_results = set(filter(Path.is_file, results))
        self._unverified = set(self.initial_results)
        # Where each result is that has been moved to stale/.
        moved = [exp / name.removeprefix("stale/") for name in self._entries if name.startswith("stale/")]
        self.archived = {file: self._get_archive_path(file) for file in moved if not file.exists()}

    def has_foreign_files(self) -> bool:
        """Return whether a file of the user's lies among the results or models or, in a new experiment, anywhere."""
        names = [*_RESULTS, "models", "lang2branch"]
        if not self._entries:
            names = [path.name for path in self._exp.glob("[!.]*")]
        files = (file for name in names if name != "corpus" for file in walk_files(self._exp / name))
        return any(map(self._is_foreign, files))

    def check_paths(self, paths: Iterable[Path]) -> None:
        """Raise InputError if writing `paths` could replace a file of the user's."""
        for path in paths:
            is_listed = self._get_name(path) in self._entries
            files = [path] if is_listed else walk_files(Path(JOB_PATTERN.sub(".1", str(path))))
            for file in filter(self._is_foreign, files):
                raise build_overwrite_error(file, "move it elsewhere, or choose another --exp")

    def register_paths(self, paths: Collection[Path]) -> None:
        """Check and list `paths` before they are written, so that whatever a kill leaves behind is listed."""
        self.check_paths(paths)
        self._entries |= {self._get_name(path): [] for path in paths}
        self._save_entries()

    def commit_step(self, step: Step) -> None:
        """List what `step` wrote, whether or not it succeeded, and delete the archived results that this replaces."""
        for file in map(Path, step.record.outputs if step.record else ()):
            is_guarded = file.suffix == ".h5" or self._get_name(file) in (*_RESULTS, "lang2branch")
            self._entries[self._get_name(file)] = [fingerprint_file(file), _compute_digest(file)] if is_guarded else []
            self.archived.pop(file, None)
            if self._entries.pop(f"stale/{self._get_name(file)}", None) is not None:
                remove_with_parents(self._exp, self._get_name(self._get_archive_path(file)))
        for path in step.products:
            if not path.exists():
                self._entries.pop(self._get_name(path), None)
        self._save_entries()

    def archive_results(self) -> None:
        """Move to stale/ every result that this run has not yet found to be up to date."""
        files = [file for file in self._unverified if file.is_file() and not self._is_foreign(file)]
        self._unverified.clear()
        self.register_paths([self._exp / "stale" / self._get_name(file) for file in files])
        for file in files:
            self.archived[file] = self._get_archive_path(file)
            self._move_file(file, self.archived[file], self._get_name(file), f"stale/{self._get_name(file)}")

    def keep_results(self, files: Collection[Path]) -> None:
        """Mark `files` as up to date, and move back those that are in stale/."""
        self._unverified.difference_update(files)
        for file in self.archived.keys() & files:
            self.register_paths([file])
            self._move_file(self.archived.pop(file), file, f"stale/{self._get_name(file)}", self._get_name(file))

    def prune_entries(self) -> None:
        """Unlist the results that no longer exist, so that a user's later file of the same name is protected."""
        missing = [name for name in self._entries if name.startswith(_RESULTS) and not (self._exp / name).exists()]
        self._entries = {name: entry for name, entry in self._entries.items() if name not in missing or ".JOB" in name}
        self._save_entries()

    def _move_file(self, source: Path, target: Path, old_name: str, new_name: str) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        move(source, target)
        remove_with_parents(self._exp, self._get_name(source))
        self._entries[new_name] = self._entries.pop(old_name)
        self._save_entries()

    def _get_archive_path(self, file: Path) -> Path:
        """Return the path of `file` in stale/. An scp is hidden there, since it points at the new archive."""
        path = self._exp / "stale" / self._get_name(file)
        return path.with_name(f".{path.name}") if path.suffix == ".scp" else path

    def _is_foreign(self, file: Path) -> bool:
        """Return whether `file` has content and is unlisted, or has been replaced since the recipe wrote it."""
        entry = self._entries.get(self._get_name(file))
        if entry == [] or not file.is_file() or not file.stat().st_size:
            return False
        if entry and fingerprint_file(file) not in entry and _compute_digest(file) not in entry:
            return not _is_damaged_model(file)
        return entry is None

    def _get_name(self, path: Path) -> str:
        return str(path).removeprefix(f"{self._exp}/")

    def _save_entries(self) -> None:
        write_text(self._file, json.dumps(self._entries, indent=0))


def _is_damaged_model(file: Path) -> bool:
    from pylbv.base.model_file import load_model

    with suppress(InputError):
        load_model(file, object)
        return False
    return is_replaceable(Output(file, "model"))


def _compute_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha1").hexdigest()
