"""A job of the fork server must start in the same state as a new Python process."""

import json
import os
import subprocess
import sys

import pytest

from pylbv.base.installation import ROOT
from pylbv.recipe.launch.fork_server import ForkServer

SCRIPT = """
import atexit, json, os, signal, subprocess, sys, threading, time
import beside
left_open = open(sys.argv[1], "w")
left_open.write("kept")
def later(): time.sleep(0.05); print("thread")
print(json.dumps([__name__, sys.argv, os.getcwd(), os.environ["ENDING"], sys.stdin.read(), subprocess.call("false")]))
print(sorted(os.listdir("/proc/self/fd"))[:3], signal.getsignal(signal.SIGTERM), flush=True)
print("error", file=sys.stderr)
atexit.register(print, "at exit")
threading.Thread(target=later).start()
exec(sys.argv[2])
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux only")


@pytest.fixture(scope="module")
def server():
    server = ForkServer({"cwd": ROOT, "env": os.environ | {"PYTHONPATH": str(ROOT)}})
    yield server
    server.close()


def run_script(call, directory, ending):
    (directory / "input").write_text("lines")
    command = [sys.executable, str(directory / "steps/script.py"), "a b\udcff", ending]
    with (directory / "log").open("w") as log, (directory / "input").open() as stdin:
        environment = os.environ | {"ENDING": ending}
        status = call(command, env=environment, cwd=str(directory), stdin=stdin, stdout=log, stderr=log)
    lines = [line for line in (directory / "log").read_text().splitlines() if not line.startswith(" ")]  # no stack
    return status, sorted(lines), (directory / "a b\udcff").read_text()


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(0)", "sys.exit(3)", "sys.exit('no')", "1 / 0", "signal.raise_signal(9)"]
)
def test_fork_server_job_behaves_like_new_process(server, tmp_path, ending):
    (tmp_path / "steps").mkdir()
    (tmp_path / "steps/script.py").write_text(SCRIPT)
    (tmp_path / "steps/beside.py").touch()
    assert run_script(server.call, tmp_path, ending) == run_script(subprocess.call, tmp_path, ending)


def test_fork_server_has_no_threads_after_preloading_all_steps(server, tmp_path):
    """A fork would copy that thread's locks, but not the thread."""
    steps = "".join(step.read_text() for step in (ROOT / "steps").glob("*.py"))
    imports = "".join(f"    {line.strip()}\n" for line in steps.splitlines() if " pylbv." in line and line[-1] != "(")
    (tmp_path / "all.py").write_text(f"""
UNUSED = '''{imports}'''
import json, os, sys
server = open(f"/proc/{{os.getppid()}}/stat").read().rpartition(")")[2].split()[1]
print(json.dumps([len(os.listdir(f"/proc/{{server}}/task")), list(sys.modules)]))
""")
    with (tmp_path / "log").open("w") as log:
        server.call([sys.executable, str(tmp_path / "all.py")], {}, None, stdin=log, stdout=log, stderr=log)
    threads, modules = json.loads((tmp_path / "log").read_text())
    assert threads == 1 and {"numba", "h5py", "matplotlib"} <= set(modules)
    assert not {"torch", "onnxruntime"} & set(modules)


def test_step_is_forked_unless_its_stage_sets_a_variable(bare):
    step = bare.cwd / "steps/toy_step.py"
    step.write_text(step.read_text() + '        print("Python started with", open("/proc/self/cmdline").read())\n')
    lines = """
        step plain toy_step.py "$TOY_CONTROL/table" "$exp/plain"
        OPENBLAS_NUM_THREADS=2 step own toy_step.py "$TOY_CONTROL/table" "$exp/own"
    """
    bare.write_stage("01_mine", lines)
    bare.run()
    assert ["launch.fork_server" in (bare.exp / f"log/{name}.1.log").read_text() for name in ("plain", "own")] == [
        True,
        False,
    ]


def test_run_reports_killed_fork_server(toy):
    run, (job, _) = toy.start_blocked("shard.1", "--nj=1")
    for _ in range(2):
        job = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(job)]))
    os.kill(job, 9)
    toy.release()
    assert "a job was killed" in run.communicate()[0]
    toy.run()
    assert toy.has_expected_output()
