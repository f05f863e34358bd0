import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pylbv.base.installation import ROOT

HERE = Path(__file__).parent
ENVIRONMENT = {"PYLBV_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
TOY_STAGES = {
    "01_shards": 'step shards --split "$TOY_CONTROL/table" toy_step.py "$TOY_CONTROL/table" "$exp/shard.JOB"',
    "02_copies": """
        from_run num_gauss
        step left toy_step.py --suffix="$num_gauss" "$exp/shard" "$exp/left" &
        step right toy_step.py "$exp/shard" "$exp/right" &
        wait
        step last toy_step.py "$exp/left" "$exp/last"
    """,
}


class Runs:
    """Starts a run.sh as a shell would, in a process group of its own."""

    def __init__(self, script, cwd, environment):
        self.script, self.cwd, self.environment = script, cwd, os.environ | ENVIRONMENT | environment
        self.started = []

    def start(self, *flags, **keywords):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        command = [self.script, *map(str, flags)]
        run = subprocess.Popen(command, cwd=self.cwd, env=self.environment, process_group=0, **streams, **keywords)
        self.started.append(run)
        return run

    def run(self, *flags, fails=False, **keywords):
        run = self.start(*flags, **keywords)
        output = run.communicate(timeout=900)[0]
        assert (run.returncode != 0) == fails and "Traceback" not in output, output
        return output

    def close(self):
        for run in self.started:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
            run.wait()
            run.stdout.close()

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    @staticmethod
    def parse_step_names(output):
        """Return the steps that, by its `output`, a run ran or would run."""
        return {a or b for a, b in re.findall(r"^  (?:would run (\S+):|(\S+) +\d+\.\d s)", output, re.MULTILINE)}


class Toy(Runs):
    """The real run.sh and utils/ over stages of toy steps, which cost almost nothing."""

    def __init__(self, root):
        recipe, self.control, self.exp = root / "egs" / "toy", root / "control", root / "exp"
        for directory in (recipe, self.control, root / "steps"):
            directory.mkdir(parents=True)
        for name in ("utils", "path.sh", "cmd.sh"):
            (root / name).symlink_to(ROOT / name)
        (recipe / "conf").symlink_to(ROOT / "egs/lre11/conf")
        shutil.copy(HERE / "toy_step.py", root / "steps")
        shutil.copy(ROOT / "egs/lre11/run.sh", recipe)
        self.directory = recipe
        for name, lines in TOY_STAGES.items():
            self.write_stage(name, lines)
        (self.control / "table").write_text("".join(f"u{number:02} x\n" for number in range(40)))
        (self.control / "trace").touch()
        super().__init__(recipe / "run.sh", root, {"TOY_CONTROL": str(self.control)})

    def write_stage(self, name, lines):
        script = self.directory / f"{name}.sh"
        script.write_text(f'#!/usr/bin/env bash\nsource "${{0%/*}}/../../utils/stage.sh"\n{lines}\n')
        script.chmod(0o755)

    def start(self, *flags, **keywords):
        return super().start("--exp", self.exp, "--nj=2", "--num-gauss=1", *flags, **keywords)

    def pop_trace(self):
        """Return the outputs of the jobs that have started since the last call."""
        names = (self.control / "trace").read_text().split()
        (self.control / "trace").write_text("")
        return sorted(names)

    def start_blocked(self, output, *flags):
        """Return a run, and the process ids of its blocked job for `output` and of that job's child."""
        (self.control / f"{output}.hold").touch()
        run, pids = self.start(*flags), self.control / f"{output}.pids"
        self.wait_until(lambda: pids.exists() or run.poll() is not None)
        assert pids.exists(), run.stdout.read()
        return run, [int(pid) for pid in pids.read_text().split()]

    def release(self):
        for hold in self.control.glob("*.hold"):
            hold.unlink()

    def has_expected_output(self, suffix="1"):
        return (self.exp / "last").read_text() == (self.control / "table").read_text().replace("\n", f"{suffix}\n")

    @staticmethod
    def list_live_processes(pids):
        listing = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True)
        return [state for state in listing.stdout.split() if not state.startswith("Z")]


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    yield toy
    toy.release()
    toy.close()


@pytest.fixture
def bare(toy):
    """Return a toy recipe with no stages yet."""
    for name in TOY_STAGES:
        (toy.directory / f"{name}.sh").unlink()
    return toy


@pytest.fixture
def recipe(tmp_path):
    """Yield the real recipe, started through a link."""
    (tmp_path / "link.sh").symlink_to(ROOT / "egs/lre11/run.sh")
    runs = Runs(tmp_path / "link.sh", tmp_path, {"LC_ALL": "C"})
    yield runs
    runs.close()


@pytest.fixture
def assert_clean_scores(tiny_experiment):
    import numpy as np

    from pylbv.kaldi.archives import read_vectors

    def check(exp, system):
        actual, expected = (read_vectors(f"scp:{e}/scores/{system}/test/scores.scp") for e in (exp, tiny_experiment))
        assert actual[0] == expected[0]
        np.testing.assert_allclose(actual[1], expected[1], atol=0.01)

    return check
