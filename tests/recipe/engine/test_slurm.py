"""Against a real Slurm, whose arrays hold three tasks at most. PYLBV_REQUIRE_SLURM=1 makes a skip a failure."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pylbv
from pylbv.base.installation import ROOT
from pylbv.data.readers.scores import read_scores

WITH_SLURM = Path(__file__).with_name("with_slurm.sh")
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"


@pytest.fixture
def on_slurm(tmp_path):
    missing = [name for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(name, path=PATH)]
    if missing or os.getuid() or subprocess.call("unshare --net --pid --fork --mount-proc true", shell=True):
        reason = "Slurm is absent (see .ci/install_slurm.sh)" if missing else "Slurm needs root and private namespaces"
        (pytest.fail if os.environ.get("PYLBV_REQUIRE_SLURM") else pytest.skip)(reason)

    def run(script, *arguments):
        environment = os.environ | {"PATH": f"{ROOT}/utils:{PATH}", "PYTHONPATH": str(ROOT)}
        result = subprocess.run(
            [WITH_SLURM, "bash", "-ec", script, "script", *arguments],
            cwd=tmp_path,
            env=environment | {"PYLBV_PYTHON": sys.executable},
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def test_slurm_py_retries_only_lost_tasks_and_cancels_on_sigterm(on_slurm, tmp_path):
    (tmp_path / "task.sh").write_text("""
        echo "$1:$OMP_NUM_THREADS:$SLURM_MEM_PER_NODE" >>trace
        if [ $1 = 2 ] && mkdir cancelled; then scancel ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; sleep 100; fi
        [ $1 != 4 ]
    """)
    output = on_slurm("""
        slurm.py --mem 100M --num-threads 2 --partition test --time 5 JOB=1:4 'a b%a/JOB.log' sh task.sh JOB || true
        slurm.py --partition absent refused.log true || true
        slurm.py JOB=1:3 JOB.log touch started \\; sleep 1000 &
        until [ -e started ]; do sleep 0.1; done
        kill $!
        timeout 60 sh -c 'while squeue -h | grep -q .; do sleep 0.2; done'
    """)
    assert sorted((tmp_path / "trace").read_text().split()) == [f"{job}:2:100" for job in (1, 2, 2, 3, 4)]
    assert "1 of 4 jobs failed; see a b%a/4.log" in output and "invalid partition" in output


def test_recipe_on_slurm_gives_local_scores_despite_cancelled_task(on_slurm, recipe, tiny_corpus, tmp_path):
    # The first task to start cancels itself.
    (tmp_path / "once.sh").write_text(
        "mkdir cancelled 2>/dev/null && scancel ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID && sleep 100"
    )
    (tmp_path / "launcher").write_text('#!/bin/sh\nexec slurm.py --mem 1G "$1" "$2" sh once.sh \\; "$3" "$4" "$5"')
    (tmp_path / "launcher").chmod(0o755)
    # Each array takes seconds, so each kind of step is submitted once. No later stage uses the launcher.
    flags = [*tiny_corpus.flags, "--dev=", "--test=", "--systems=tv", "--ubm-passes=1", "--stop-stage=6"]
    cluster_flags = ["--cmd=./launcher", "--nj=2", "--least-job-seconds=1e-9"]
    on_slurm('"$@"', ROOT / "egs/lre11/run.sh", *flags, *cluster_flags, "--exp=exp")
    assert (tmp_path / "cancelled").exists()

    recipe.run(*flags, "--exp=local", "--nj=1")
    actual, expected = (read_scores(f"{tmp_path}/{exp}/classifiers/tv/backend_train") for exp in ("exp", "local"))
    assert actual.utterances == expected.utterances
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-3)
    job_counts = {
        name: (tmp_path / f"exp/log/{name}.em.2.log").read_text().count("# Ended with status 0")
        for name in ("ubm", "extractors/tv")
    }
    assert job_counts["ubm"] > 1 and job_counts["extractors/tv"] == 1  # the two rough iterations stay in the step


def test_annotate_on_slurm_gives_local_output(on_slurm, tiny_corpus, tmp_path):
    model = ROOT / "tests/recogniser/tiny_model/model.h5"
    pylbv.load(model).annotate(tiny_corpus.test, tmp_path / "local.csv")
    command = [sys.executable, "-m", "pylbv.cli.main", "annotate", model, tiny_corpus.test, "-o", "slurm.csv"]
    output = on_slurm('"$@"; scontrol show job', *command, "--nj=2", "--cmd=slurm.py --mem 1G")
    assert output.count("JobState=") == 2
    assert (tmp_path / "slurm.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
