"""slurm.py on a busy, limited or distant cluster."""

import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pylbv.errors import InputError
from pylbv.recipe.launch import slurm
from pylbv.recipe.launch.launcher import LaunchRequest

mock = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("mock_slurm.py"))))


@pytest.fixture
def site(monkeypatch, tmp_path):
    site = mock.MockSlurm()
    monkeypatch.setattr(slurm, "_run_command", site.call)
    monkeypatch.setattr(slurm, "time", site)
    monkeypatch.chdir(tmp_path)
    return site


def run_and_check_each_runs_once(*options, jobs=3):
    """Return whether each of `jobs` ran exactly once, with no retries to spend on the faults."""
    slurm.run_on_slurm(
        LaunchRequest.parse([*options, "--retries=0", f"JOB=1:{jobs}", "JOB.log", "echo", "JOB", ">>trace"])
    )
    return sorted(map(int, Path("trace").read_text().split())) == list(range(1, jobs + 1))


@pytest.mark.parametrize(
    "fault",
    [
        mock.TIMED_OUT,
        mock.FAILED + "Unable to contact slurm controller (connect failure)",
        mock.FAILED + "Zero Bytes were transmitted or received",
        mock.FAILED + "Slurm backup controller in standby mode",
        mock.FAILED + "Resource temporarily unavailable",
    ],
)
@pytest.mark.parametrize("delay", [None, 0])
def test_submit_jobs_resubmits_after_timeout_only_if_array_was_not_queued(site, fault, delay):
    site.faults = {1: (fault, delay), 2: (fault, delay)}
    assert run_and_check_each_runs_once() and site.arrays == [3]


def test_submit_jobs_does_not_resubmit_array_that_finished_during_outage(site):
    site.faults, site.silent_until = {1: (mock.TIMED_OUT, 0)}, 100
    assert run_and_check_each_runs_once() and site.arrays == [3]


def test_submit_jobs_ignores_earlier_array_after_timeout(site, monkeypatch):
    monkeypatch.setattr(slurm, "_MAX_ARRAY_SIZE", 2)
    site.faults = {2: (mock.TIMED_OUT, None)}
    assert run_and_check_each_runs_once() and site.arrays == [2, 1]


def test_run_on_slurm_runs_task_once_if_array_is_queued_twice(site):
    site.faults = {1: (mock.TIMED_OUT, 1.5)}
    assert run_and_check_each_runs_once() and site.arrays == [3, 3]


def test_task_script_reruns_only_in_array_that_claimed_it(tmp_path):
    array = slurm.SlurmArray(
        LaunchRequest.parse([str(tmp_path / "log"), "echo x", ";", "echo", "x", f">>{tmp_path}/trace"])
    )
    array.prepare_jobs([1])
    for number, runs in ("7", 1), ("8", 1), ("7", 2):
        environment = os.environ | {"SLURM_ARRAY_JOB_ID": number, "SLURM_ARRAY_TASK_ID": "1"}
        subprocess.run(["bash", "-c", array._build_script([1])], cwd=array.directory, env=environment)
        assert (tmp_path / "trace").read_text().count("x") == runs
        (array.directory / "1.0.status").unlink(missing_ok=True)  # as if it were still running, or its node had failed


@pytest.mark.parametrize("name", ["AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit", "QOSGrpSubmitJobsLimit", ""])
def test_submit_jobs_shrinks_array_to_queue_limit(site, name):
    site.limit, site.limit_name = 3, name
    assert run_and_check_each_runs_once(jobs=7) and sum(site.arrays) == 7 and len(site.arrays) <= 5


def test_submit_jobs_waits_while_our_other_jobs_fill_queue(site):
    site.others_until = 20_000
    assert run_and_check_each_runs_once() and site.arrays == [3]


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({"faults": {1: (mock.FAILED + "Invalid partition name specified", None)}}, 0),
        ({"limit": 0, "limit_name": "QOSMaxWallDurationPerJobLimit"}, 0),
        ({"limit": 0}, 100),
        ({"faults": dict.fromkeys(range(999), (mock.TIMED_OUT, None))}, 2000),
    ],
)
def test_run_on_slurm_reports_permanent_sbatch_error(site, settings, seconds):
    vars(site).update(settings)
    with pytest.raises(InputError, match="Batch job submission failed"):
        run_and_check_each_runs_once()
    assert site.now <= seconds and not site.arrays


@pytest.mark.parametrize("faults", [{}, {1: (mock.TIMED_OUT, 0)}])
@pytest.mark.parametrize("options", ["--clusters far", "--cluster=far", "-M far", "--clusters=near,far", ""])
def test_run_on_slurm_polls_and_cancels_on_requested_cluster(site, monkeypatch, options, faults):
    site.faults, site.default_cluster = faults, "other" if options else "far"
    monkeypatch.setenv("SBATCH_CLUSTERS", site.default_cluster)
    assert run_and_check_each_runs_once(*options.split()) and site.arrays == [3]
    site.interrupt_at = site.now + 3
    with pytest.raises(KeyboardInterrupt):
        run_and_check_each_runs_once(*options.split())
    assert not [task for task in site.tasks if "script" in task]


def test_run_on_slurm_polls_cluster_that_site_selected(site):
    site.default_cluster = "far"
    assert run_and_check_each_runs_once() and site.now < 10
