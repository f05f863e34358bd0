"""Which Python utils/set_up.sh selects. pip is given no index, so it stops once the environment is created."""

import os
import shutil
import subprocess
import sys

import pytest

from pylbv.base.installation import ROOT

VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "utils").mkdir()
    for name in ("utils/set_up.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def write_program(path, command):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)


def run_set_up(checkout, version):
    (checkout / ".python-version").write_text(f"{version}\n")
    environment = os.environ | {"PATH": f"{checkout}/bin:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
    return subprocess.run([checkout / "utils/set_up.sh"], env=environment, capture_output=True, text=True).stderr


def test_set_up_names_missing_python_version(checkout):
    assert "needs Python 3.99" in run_set_up(checkout, "3.99")
    assert not (checkout / ".venv").exists()


def test_set_up_recreates_environment_of_older_python(checkout):
    write_program(checkout / ".venv/bin/python", "exit 1")
    write_program(checkout / "bin/python3", "echo /the/wrong/python")
    write_program(checkout / f"bin/python{VERSION}", f'exec "{sys.executable}" "$@"')
    run_set_up(checkout, VERSION)
    assert VERSION in subprocess.check_output([checkout / ".venv/bin/python", "--version"], text=True)


def test_set_up_writes_gpu_runtime_last_in_every_installation(checkout):
    write_program(checkout / ".venv/bin/pip", "")
    write_program(
        checkout / ".venv/bin/python", f'case $1 in -m) echo "$*" >>"{checkout}/calls" ;; *) echo 1.32.0 ;; esac'
    )
    (checkout / ".python-version").write_text(f"{VERSION}\n")
    for extras, target in (["gpu"], "."), (["phones"], ".[phones]"):
        subprocess.run([checkout / "utils/set_up.sh", *extras], capture_output=True, check=True)
        assert (checkout / "calls").read_text().splitlines()[-3:] == [
            f"-m pip install --editable {target}",
            "-m pip install onnxruntime-gpu[cuda,cudnn]==1.32.0",
            "-m pip install --force-reinstall --no-deps onnxruntime-gpu==1.32.0",
        ]
