import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylbv.base.installation import ROOT
from pylbv.errors import InputError
from pylbv.recipe.launch import options, workers
from pylbv.recipe.launch.array import run_array
from pylbv.recipe.launch.job import Job
from pylbv.recipe.launch.launcher import LaunchRequest

WORDS = st.sampled_from(["--mem", "--gpu=", "JOB=1:3", "JOB=0", "N=2", "JOB=3:1", "JOB.log", ""]) | st.text(max_size=8)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(WORDS, max_size=6))
def test_launch_request_parse_raises_only_input_error(words):
    with suppress(InputError):
        request = LaunchRequest.parse(words)
        assert (
            request.jobs[0] >= 1
            and request.format_command(request.jobs[0])
            and request.get_integer("--gpu", 0, at_least=0) >= 0
        )


def test_run_py_follows_kaldi_convention(run_program, tmp_path):
    words = ["echo", "job  JOB", "|", "tr", "j", "J", ";", "test", "JOB", "=", "1"]
    result = run_program("utils/run.py", "--mem", "2G", "JOB=1:2", tmp_path / "JOB.log", *words, fails=True)
    assert f"1 of 2 jobs failed; see {tmp_path}/2.log" in result.stderr
    assert "\nJob  1\n" in (tmp_path / "1.log").read_text()


@pytest.mark.parametrize(("gigabytes", "jobs"), [(1, 1), (8, 3), (64, 16)])
def test_get_job_and_core_counts_limits_only_jobs_by_memory(monkeypatch, gigabytes, jobs):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    monkeypatch.setattr(options, "get_memory_limit", lambda: gigabytes << 30)
    assert options.get_job_and_core_counts(None) == (jobs, 16)


def test_worker_pool_limits_local_jobs_by_memory_with_launcher(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    monkeypatch.setattr(options, "get_memory_limit", lambda: 6 << 30)
    assert [workers.WorkerPool(cmd, 50, {})._max_local_jobs for cmd in ("slurm.py", "")] == [2, 16]


def get_job_environments(cmd, directory, monkeypatch):
    """Run two jobs through the launcher `cmd`, and return their environments."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    jobs = [Job(["env"], [], directory / f"{number}.log", directory / f"{number}.done") for number in (1, 2)]
    run_array(jobs, cmd, 2, directory)
    return [dict(line.partition("=")[::2] for line in job.log.read_text().splitlines()) for job in jobs]


@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "NSLOTS"])
def test_run_array_divides_cores_of_allocation(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "16")
    environments = get_job_environments(f"{sys.executable} {ROOT}/utils/run.py", tmp_path, monkeypatch)
    assert all(int(job["OMP_NUM_THREADS"]) <= max(1, os.cpu_count() // 2) for job in environments)


def test_run_array_forwards_cache_variables_but_no_secrets(tmp_path, monkeypatch):
    forwarded = [f"HF_{name}" for name in ("HOME", "HUB_CACHE", "HUB_OFFLINE")] + [
        "XDG_CACHE_HOME",
        "HOME",
        "TORCH_HOME",
    ]
    forwarded += ["HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_OFFLINE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "KALDI_ROOT"]
    secret = ["HF_TOKEN", "HF_HUB_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HTTPS_PROXY"]
    for name in forwarded + secret:
        monkeypatch.setenv(name, f"{tmp_path}/it's $a {name}")
    job, _ = get_job_environments(str(Path(__file__).with_name("naive_launcher.sh")), tmp_path, monkeypatch)
    assert {name for name in forwarded + secret if job.get(name) == os.environ[name]} == set(forwarded)
