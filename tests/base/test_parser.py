from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pylbv.base.command_line import parse_arguments
from pylbv.base.options import format_flags, option, reads
from pylbv.base.program import run_command
from pylbv.base.shards import SINGLE_SHARD, Shard
from pylbv.errors import InputError

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@dataclass(frozen=True)
class Options:
    """Some options."""

    num_ceps: int = option(7, "a count", at_least=1, at_most=99)
    high_freq: float = option(0.0, "100% a number")
    use_energy: bool = option(False, "a switch")
    window: Literal["povey", "hamming"] = option("povey", "a choice")
    label: str = option("", "some text")
    shard: Shard = option(SINGLE_SHARD, "a type that parses itself")
    tests: tuple[Path, ...] = option((), "a list")
    dev: Path | None = option(None, "perhaps a path")


@dataclass(frozen=True, kw_only=True)
class Program:
    """Read a file."""

    source: Path = reads("the file")
    options: Options

    def run(self):
        self.source.read_bytes()


def parse_with_config(path, text, *flags):
    path.write_bytes(text.encode())
    return parse_arguments(Options, [*flags, "--config", str(path)])


@pytest.mark.parametrize(
    "line",
    [
        "in --num-ceps=13 --high-freq=-200 --use-energy=true",
        "--num_ceps 13 --high-freq -200 --use-energy in",
        "--use-energy T --num-ceps 2 in --high-freq -2e2 --num-ceps 13",
        "--num-ceps=13 --high-freq=-200 --use-energy -- in",
    ],
)
def test_parse_arguments_accepts_kaldi_forms(line):
    assert parse_arguments(Program, line.split()) == Program(source=Path("in"), options=Options(13, -200, True))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in --num-cep 3", "did you mean --num-ceps"),
        ("in --num-ceps 0", "at least 1"),
        ("in --num-ceps 1.5", "whole number"),
        ("in --high-freq nan", "finite"),
        ("in --window box", "povey, hamming"),
        ("in --shard 3/2", "JOB/JOBS"),
        ("in --dev", "--dev needs a value"),
        ("in --dev --use-energy", "--dev needs a value"),
        ("in --dev --num_ceps=3", "--dev needs a value"),
        ("in --dev=--", "--dev needs a value"),
        ("", "SOURCE"),
        ("in more", "more"),
    ],
)
def test_parse_arguments_rejects_invalid_values(line, message):
    with pytest.raises(InputError, match=message):
        parse_arguments(Program, line.split())


def test_parse_arguments_accepts_list_longer_than_file_name_limit():
    names = [f"test{index}" for index in range(100)]
    assert parse_arguments(Options, ["--tests", " ".join(names)]).tests == tuple(map(Path, names))


def test_parse_arguments_shows_defaults_in_help(capsys):
    with pytest.raises(SystemExit):
        parse_arguments(Program, ["--help"])
    assert "100% a number (default: 0.0)" in capsys.readouterr().out


def test_run_command_reports_missing_file_in_one_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("logging.Logger.manager.loggerDict", {})  # a program sets up the package's logger for good
    assert run_command(Program, [str(tmp_path / "gone")], "program") == 1
    assert capsys.readouterr().err.startswith(f"ERROR: {tmp_path}/gone: No such file or directory; check the path")


@pytest.mark.parametrize(
    "text",
    [
        "--num-ceps=13 # thirteen\n--use-energy\n--label=a b\n",
        "\ufeff# settings\r\n\r\n\t--NUM_CEPS = 13\r\n--use-energy=True\r\n--label='a b'",
        'num-ceps 13\nuse_energy=1\nlabel="a b"\n',
        'num-ceps=13#\nuse-energy # it\'s on\nlabel="a b" # not "c"\n',
    ],
)
def test_read_config_accepts_hand_written_syntax(tmp_path, text):
    assert parse_with_config(tmp_path / "conf", text) == Options(13, use_energy=True, label="a b")


def test_parse_arguments_prefers_flags_to_config_files(tmp_path):
    assert parse_with_config(tmp_path / "conf", "--num-ceps=13\n--label=x", "--num-ceps=5") == Options(5, label="x")


@pytest.mark.parametrize("line", ["--num-cep=3", "--num-ceps=many", "--num-ceps", "= 3", "--use-energy="])
def test_read_config_names_invalid_line(tmp_path, line):
    with pytest.raises(InputError, match="conf:2: "):
        parse_with_config(tmp_path / "conf", f"\n{line}\n")


@seeded
@given(
    st.builds(
        Options,
        num_ceps=st.integers(1, 99),
        high_freq=st.floats(allow_nan=False, allow_infinity=False),
        use_energy=st.booleans(),
        label=st.text("a -=%'\n").filter(lambda text: text != "--"),
        dev=st.sampled_from([None, Path("a b"), Path("--label")]),
    )
)
def test_parse_arguments_round_trips_options(options):
    assert parse_arguments(Options, format_flags(options)) == options


FLAGS = [flag.partition("=")[0] for flag in format_flags(Options())]
WORDS = st.lists(st.sampled_from([*FLAGS, *"-= \n#'%/1²", "--", "true", "9" * 5000]), max_size=3).map("".join)


@seeded
@given(st.lists(WORDS, max_size=5))
def test_parse_arguments_raises_only_input_error(tmp_path, words):
    with suppress(InputError):
        assert isinstance(parse_arguments(Program, words).source, Path)
    with suppress(InputError):
        assert 1 <= parse_with_config(tmp_path / "conf", "\n".join(words)).num_ceps <= 99


@dataclass(frozen=True, kw_only=True)
class Writer:
    """Write a file."""

    sources: tuple[Path, ...] = reads("the files")
    label: str = option("", "some text")
    output: Path | None = option(None, "the result")


def test_parse_arguments_takes_short_output_flag_only_as_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_arguments(Writer, ["a", "-o", "out", "b"]) == Writer(
        sources=(Path("a"), Path("b")), output=Path("out")
    )
    assert parse_arguments(Writer, ["--", "-o"]) == Writer(sources=(Path("-o"),))
    for arguments in ["a", "--label", "-o", "out"], ["a", "-o"], ["a", "-oops.wav"]:
        with pytest.raises(InputError, match=r"needs a value|unknown option"):
            parse_arguments(Writer, arguments)
    Path("-o").touch()  # which a shell's * would pass
    with pytest.raises(InputError, match="both an option and a file"):
        parse_arguments(Writer, ["-o", "a", "b"])
