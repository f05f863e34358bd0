import errno
import fcntl
import os
import subprocess

import pytest

from pylbv.base.locks import try_lock
from pylbv.errors import InputError
from pylbv.recipe.resume.lock import lock_experiment


def test_try_lock_holds_until_last_inheriting_process_exits(tmp_path):
    with (tmp_path / "lock").open("a") as first, (tmp_path / "lock").open("a") as second:
        assert try_lock(first.fileno())
        with subprocess.Popen("cat", stdin=subprocess.PIPE, pass_fds=[first.fileno()]):
            first.close()
            assert not try_lock(second.fileno())
        assert try_lock(second.fileno())


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_experiment_lock_rejects_file_system_without_flock(tmp_path, monkeypatch, code):
    def raise_error(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setenv("TMPDIR", str(tmp_path))  # so that it is restored
    with lock_experiment(tmp_path / "exp"), (tmp_path / "exp/.lock").open("a") as other:
        assert not try_lock(other.fileno())
    monkeypatch.setattr(fcntl, "flock", raise_error)
    with pytest.raises(InputError, match="--exp where files can be locked"), lock_experiment(tmp_path / "exp"):
        pass
