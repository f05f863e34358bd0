import pytest

from pylbv.errors import InputError
from pylbv.kaldi.pipes import open_read_pipe, open_write_pipe


def read_pipe(command):
    with open_read_pipe(command) as stream:
        return stream.read()


@pytest.mark.parametrize("command", ["printf 'a b'", "printf 'a b' |", " echo 'a b' | tr -d '\\n'| "])
def test_open_read_pipe_accepts_command_without_bar(command):
    assert read_pipe(command) == b"a b"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo half; echo oh no >&2; exit 3 |", r"exit status 3 \(oh no\)"),
        ("cat no-such-file | cat |", "exit status 1 .*no-such-file"),
        ("no-such-program |", "exit status 127 .*no-such-program"),
        ("kill -USR1 $$ |", "killed by signal"),
        ("echo 'unclosed |", "exit status 2"),
        ("echo \0 |", "cannot start"),
        (" |", "no command"),
    ],
)
def test_open_read_pipe_reports_status_and_stderr(command, message):
    with pytest.raises(InputError, match=message):
        read_pipe(command)


def test_open_read_pipe_ignores_sigpipe():
    assert read_pipe("yes | head -c 4 |") == b"y\ny\n"


def test_open_read_pipe_truncates_long_stderr():
    with pytest.raises(InputError, match="100000") as failure:
        read_pipe("seq 100000 >&2; false |")
    assert len(str(failure.value)) < 1200


def test_open_read_pipe_reports_failure_after_partial_read():
    with pytest.raises(InputError, match="exit status 4"), open_read_pipe("seq 100000; exit 4 |") as stream:
        stream.read(1)


def test_open_read_pipe_kills_endless_command_on_input_error():
    with pytest.raises(InputError, match="bad data"), open_read_pipe("yes |"):
        raise InputError("bad data")


def test_open_write_pipe_feeds_command(tmp_path):
    with open_write_pipe(f"| tr a b > '{tmp_path}/out'") as stream:
        stream.write(b"aa")
    assert (tmp_path / "out").read_bytes() == b"bb"


@pytest.mark.parametrize(("command", "message"), [("| exit 5", "exit status 5"), ("| true", "before it had read all")])
def test_open_write_pipe_reports_early_exit(command, message):
    with pytest.raises(InputError, match=message), open_write_pipe(command) as stream:
        stream.write(bytes(1 << 21))


@pytest.mark.parametrize("command", ["kill -9 $$ |", "bash -c 'kill -9 $$' | cat |"])
def test_open_read_pipe_raises_os_error_if_command_is_killed(command):
    with pytest.raises(OSError, match="run the same command again"):
        read_pipe(command)
