"""One `step` of a stage script; see utils/stage.sh. Its record `finished` is removed first and written last."""

import glob
import inspect
import os
import re
import runpy
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, takewhile
from math import ceil
from pathlib import Path
from pkgutil import resolve_name

from pylbv.base.command_line import parse_arguments
from pylbv.base.shards import Shard
from pylbv.base.specifiers import is_file_name, is_specifier, parse_rspecifier
from pylbv.base.tables import merge_tables
from pylbv.errors import InputError, format_truncated_list
from pylbv.recipe.launch.job import LOGS_VARIABLE, SCRATCH_VARIABLE, Job
from pylbv.recipe.resume.code import fingerprint_code
from pylbv.recipe.resume.records import (
    Declaration,
    Record,
    fingerprint_content,
    fingerprint_file,
    fingerprint_files,
    list_altered_files,
)

NEVER_RUN = "it has not run yet"
REWRITTEN = "rewritten"  # in a dry run, the fingerprint of whatever a step would write
JOB_PATTERN = re.compile(r"\.JOB(?=(\.ark|\.scp|\.log|\.txt|)(,|$))")  # ends a file's name, never a user's directory
_MAX_UTTERANCES_PER_JOB = 5000  # what a killed job can lose
_MIN_UTTERANCES_PER_JOB = 20  # fewer are not worth starting a process
_run_script = cache(partial(runpy.run_path, run_name="step"))


class Step:
    """The step of the experiment `exp` that a script started in `cwd` with `words` and the `exported` variables."""

    def __init__(self, exp: Path, cwd: Path, words: Sequence[str], exported: Mapping[str, str]) -> None:
        self.exp = exp
        self.name, flags, (program_name, *arguments) = _parse_words(words)
        self.directory = exp / ".records" / f"{self.name}.step"  # holds its records and its jobs' markers
        self.scratch = self.directory / "scratch"
        self.table = cwd / flags["--split"][0] if "--split" in flags else None  # whose lines are sharded
        self.is_heavy = "--heavy" in flags or self.table is not None  # it goes through the launcher
        self._environment = {key: value for key, value in exported.items() if key not in ("_", "SHLVL", "OLDPWD")}
        try:
            program, program_class, start = _find_program(program_name, cwd, exported.get("PATH"))
            if program_class:
                declared = Declaration.from_program(parse_arguments(program_class, arguments, program_name))
                declared.settings["its code"] = fingerprint_code(program)
            else:
                settings = {"its command": shlex.join(arguments), "its code": fingerprint_content(program.read_bytes())}
                scripts = [cwd / word for word in arguments if re.fullmatch(r".*\.(py|sh|pl|awk)", word)]
                declared = Declaration(settings, [*filter(os.path.isfile, scripts), *filter(None, [self.table])], [])
        except InputError as error:
            raise InputError(f"step {self.name}: {error}") from None
        self._command, self.is_pylbv_program = [*start, *arguments], bool(program_class)
        sources, targets = [*declared.sources, *flags["--in"]], [*declared.targets, *flags["--out"]]
        self.declaration = Declaration(declared.settings, sources, targets, exp, cwd)
        outputs = self.declaration.outputs
        self.products = [Path(self._substitute_job(str(path), "")) for path in outputs]  # as later steps name them
        self.files = [*outputs, *self.products, exp / "log" / f"{self.name}.JOB.log"]  # all that it writes
        self.record = Record.from_file(self.directory / "finished")
        for path in self.products:
            if self.table and path in outputs:
                raise InputError(f"step {self.name}: all its jobs would write {path}; name it like feats.JOB.scp")
            if path in self.declaration.list_inputs():
                raise InputError(f"step {self.name}: {path} is also an input; give the output another name")

    def find_stale_reason(self, archived: Mapping[Path, Path], overrides: Mapping[Path, str] = {}) -> str:
        """Return why the step must run, or "". `archived` locates moved outputs; `overrides` are a dry run's."""
        if not self.products:
            return "it declares no outputs"
        if not self.record:
            return "it did not finish" if self.directory.exists() else NEVER_RUN
        changes = self.describe_changes(self.record, self.declaration.fingerprint_inputs(overrides))
        if changes:
            return changes
        for name in list_altered_files(self.record.outputs):
            if fingerprint_file(archived.get(Path(name), Path(name))) != self.record.outputs[name]:
                return f"its output {name.removeprefix(f'{self.exp}/')} is missing or altered"
        return ""

    def describe_changes(self, record: Record, inputs: Mapping[str, str]) -> str:
        """Return how the step's settings and the fingerprints `inputs` differ from those of `record`, or ""."""
        old, new = record.settings, self.declaration.settings
        settings, files = _list_changed_keys(old, new), _list_changed_keys(record.inputs, inputs)
        flags = [name for name in settings if name.startswith("--") and str(self.exp) not in new.get(name, "")]
        if flags:
            return format_truncated_list((f"{flag} is {new.get(flag)!r}, not {old.get(flag)!r}" for flag in flags), 3)
        names = format_truncated_list((name.removeprefix(f"{self.exp}/") for name in files or settings), 2)
        return names and f"{names} {'would change' if REWRITTEN in inputs.values() else 'changed'}"

    def choose_job_count(self, nj: int) -> int:
        """Return the number of jobs for `nj` workers."""
        utterance_count = self.table.read_bytes().count(b"\n") if self.table else 0
        rounds = ceil(utterance_count / (nj * _MAX_UTTERANCES_PER_JOB))
        return max(1, min(nj * rounds, utterance_count // _MIN_UTTERANCES_PER_JOB))

    def start_attempt(self, job_count: int, restart: bool) -> list[Job]:
        """Return `job_count` jobs or, unless `restart`, those of an earlier attempt with equal settings and inputs."""
        attempt = Record(self.declaration.settings, self.declaration.fingerprint_inputs(), {}, job_count)
        previous = Record.from_file(self.directory / "started")
        (self.directory / "finished").unlink(missing_ok=True)
        if previous and not restart and replace(attempt, jobs=previous.jobs) == previous:
            attempt = previous
        else:
            (self.directory / "started").unlink(missing_ok=True)
            self._remove_outputs(previous.jobs if previous else 0)
            attempt.to_file(self.directory / "started")
        self._attempt, self.record = attempt, None
        jobs = self._build_jobs(attempt.jobs)
        if not self.is_pylbv_program:
            self._prepare_external_jobs(jobs)
        return jobs

    def finish_attempt(self, jobs: Sequence[Job]) -> None:
        """Merge the tables of the successful `jobs`, each under its name without `.JOB`, and write the record."""
        written = [path for job in jobs for path in job.written_files]
        for product, *shards in zip(self.products, *(job.outputs for job in jobs), strict=True):
            if not self.is_pylbv_program and not all(map(Path.exists, shards)):
                (self.directory / "started").unlink()
                raise InputError(f"step {self.name} ended without writing {product}; fix its command or its --out")
            if shards[0] != product and product.suffix != ".ark":
                merge_tables(shards, product)
                written.append(product)
        self.write_record(written)

    def write_record(self, outputs: Sequence[Path]) -> None:
        """Record that the attempt has finished, and written `outputs`."""
        self.record = replace(self._attempt, outputs=fingerprint_files(outputs))
        self.record.to_file(self.directory / "finished")
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _build_jobs(self, count: int) -> list[Job]:
        jobs, log_prefix, is_pylbv = [], self.exp / "log" / self.name, self.is_pylbv_program
        variables = {SCRATCH_VARIABLE: str(self.scratch), LOGS_VARIABLE: str(log_prefix)} if is_pylbv else {}
        may_fork = is_pylbv and self._command[1].endswith(".py") and not self._environment
        for number in range(1, count + 1):
            command = [self._substitute_job(word, f".{number}") for word in self._command]
            command += [f"--shard={Shard(number, count)}"] if self.table and is_pylbv else []
            outputs = [Path(self._substitute_job(str(path), f".{number}")) for path in self.declaration.outputs]
            log, marker = Path(f"{log_prefix}.{number}.log"), self.directory / f"{number}.done"
            stdin = str(self.directory / f"lines.{number}") if self.table and not is_pylbv else os.devnull
            cwd = str(self.declaration.cwd)
            jobs.append(Job(command, outputs, log, marker, self._environment | variables, cwd, stdin, may_fork))
        return jobs

    def _prepare_external_jobs(self, jobs: Sequence[Job]) -> None:
        """Do for `jobs` what pylbv's programs do themselves: check inputs, make directories and shard the table."""
        for source in map(str, self.declaration.sources):
            name = parse_rspecifier(source).name if is_specifier(source) else source
            if is_file_name(name) and not (self.declaration.cwd / name).exists():
                raise InputError(f"step {self.name}: its input {name} does not exist; fix its --in")
        for path in chain(*(job.outputs for job in jobs)):
            path.parent.mkdir(parents=True, exist_ok=True)
        if self.table:
            lines = [line + b"\n" for line in self.table.read_bytes().splitlines()]
            for number, job in enumerate(jobs, 1):
                Path(job.stdin).write_bytes(b"".join(Shard(number, len(jobs)).select_items(lines)))

    def _substitute_job(self, word: str, suffix: str) -> str:
        return JOB_PATTERN.sub(suffix, word) if self.table else word

    def _remove_outputs(self, job_count: int) -> None:
        """Remove the outputs, logs and records of the last attempt, which had `job_count` jobs."""
        recorded = map(Path, self.record.outputs if self.record else ())
        files = [file for file in recorded if any(map(file.is_relative_to, self.products))]
        for job in self._build_jobs(job_count):
            files += [job.log, *job.outputs, *(path.with_name(f".partial.{path.name}") for path in job.outputs)]
        for file in [*files, *(self.exp / "log").glob(f"{glob.escape(self.name)}.em.*.log")]:
            if file.is_relative_to(self.exp) and file.is_file():  # a copied experiment's records name the original
                file.unlink()
        if self.directory.exists():
            shutil.rmtree(self.directory)


def _list_changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [key for key in {**new, **old} if old.get(key) != new.get(key)]


def _parse_words(words: Sequence[str]) -> tuple[str, dict[str, list[str]], list[str]]:
    """Split `words` into the step's name, the values of each flag of `step`, and the command."""
    name, *rest = words or [""]
    flags: dict[str, list[str]] = {"--in": [], "--out": []}
    while rest and rest[0] in ("--heavy", "--split", "--in", "--out"):
        flag = rest.pop(0)
        count = {"--heavy": 0, "--split": 1}.get(flag, len(list(takewhile(lambda word: word[:2] != "--", rest))))
        flags[flag], rest = flags.get(flag, []) + rest[:count], rest[count:]
    command = rest[1:] if rest[:1] == ["--"] else rest
    lacks_separator = command == rest and (flags["--in"] or flags["--out"])
    if not command or lacks_separator or not re.match("[^-/]", name) or ".." in Path(name).parts:
        usage = "step NAME [--heavy | --split TABLE] [--in FILE... --out FILE... --] COMMAND..."
        raise InputError(f"cannot read 'step {shlex.join(words)}'; write {usage}")
    return name, flags, command


def _find_program(name: str, cwd: Path, search_path: str | None) -> tuple[Path, type | None, list[str]]:
    """Return the program's file, its class if it is pylbv's (no other is imported), and the words that start it."""
    if re.fullmatch(r"pylbv[\w.]*:\w+", name):  # a program's class, in a subsystem's module
        code = "from pylbv.base.program import main; from {0} import {1}; main({1})".format(*name.split(":"))
        return Path(inspect.getfile(resolve_name(name))), resolve_name(name), [sys.executable, "-Pc", code]
    file = shutil.which(cwd / name if "/" in name else name, path=search_path)
    if not file:
        raise InputError(f"cannot run '{name}'; put it on PATH, and make it executable (chmod +x)")
    text = Path(file).read_text(encoding="utf-8", errors="replace") if str(file).endswith(".py") else ""
    match = re.search(r"\nfrom pylbv.base.program import .*\n@executable\nclass (\w+)", text, re.DOTALL)
    if not match:
        return Path(file), None, [str(file)]
    try:
        return Path(file), _run_script(str(file))[match[1]], [sys.executable, str(file)]
    except Exception as error:
        raise InputError(f"cannot load {file}: {error!r}") from None
