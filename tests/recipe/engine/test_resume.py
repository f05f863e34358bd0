"""The rules of resuming, on toy steps."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

NAIVE = Path(__file__).with_name("naive_launcher.sh")
needs_two_cores = pytest.mark.skipif(
    subprocess.getoutput("env -u OMP_NUM_THREADS nproc") == "1", reason="needs two cores"
)


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_dry_run_writes_nothing_and_predicts_real_run(toy):
    assert toy.parse_step_names(toy.run("--dry-run")) == {"shards", "left", "right", "last"}
    assert not toy.exp.exists()
    toy.run()
    (toy.exp / "right").unlink()
    before = get_modification_times(toy.exp)
    predicted = toy.run("--dry-run", "--num-gauss=2", "--nj=1")
    assert get_modification_times(toy.exp) == before
    assert "left: --suffix is '2', not '1'" in predicted and "right: its output right is missing" in predicted
    assert (
        toy.parse_step_names(predicted)
        == toy.parse_step_names(toy.run("--num-gauss=2", "--nj=1"))
        == {"left", "right", "last"}
    )
    assert toy.has_expected_output("2")


def test_run_redoes_only_damaged_shard(toy):
    toy.run()
    toy.pop_trace()
    log = (toy.exp / "log/shards.2.log").read_text()
    (toy.exp / "shard.1").write_text("u00")
    toy.run("--nj=1")
    assert toy.pop_trace() == ["last", "left", "right", "shard.1"] and toy.has_expected_output()
    assert (toy.exp / "log/shards.2.log").read_text() == log


def test_stage_option_forces_later_stages_and_rejects_stale_earlier_stage(toy):
    assert "rerun with --stage 1" in toy.run("--stage=2", fails=True)
    assert toy.parse_step_names(toy.run("--stop-stage=1")) == {"shards"}
    toy.run()
    toy.pop_trace()
    toy.script = toy.script.with_name("01_shards.sh")
    toy.run()
    assert toy.pop_trace() == ["shard.1", "shard.2"]


def test_start_attempt_discards_markers_of_other_inputs(toy):
    (toy.control / "shard.2.fail").touch()
    toy.run(fails=True)
    (toy.control / "shard.2.fail").unlink()
    (toy.control / "table").write_text("new table\n")
    toy.run()
    assert toy.has_expected_output()


def test_run_prints_warnings_once_and_errors_with_log_path(toy):
    for name in ("shard.1.warn", "shard.2.warn", "left.fail"):
        (toy.control / name).touch()
    output = toy.run(fails=True)
    assert output.count("WARNING: two lines\n  of warning\n") == 1 and "only for the log" not in output
    assert output.count(f"ERROR: a bad table;\nfix it\n(see {toy.exp}/log/left.1.log)") == 1
    assert "last" not in toy.pop_trace()


@needs_two_cores
def test_run_overlaps_background_steps_and_rejects_second_run(toy):
    run, _ = toy.start_blocked("left")
    toy.wait_until((toy.exp / "right").exists)
    assert "another run is using" in toy.run(fails=True)
    assert "last" not in toy.pop_trace()
    toy.release()
    assert run.wait() == 0 and toy.has_expected_output()


@pytest.mark.parametrize(
    ("target", "number"),
    [
        ("group", signal.SIGINT),
        ("group", signal.SIGKILL),
        ("run.sh", signal.SIGTERM),
        ("run.sh", signal.SIGHUP),
        ("run.sh", signal.SIGKILL),
        ("job", signal.SIGKILL),
    ],
)
def test_signal_ends_jobs_and_loses_only_running_shard(toy, target, number):
    run, pids = toy.start_blocked("shard.2", "--stop-stage=1")
    toy.wait_until((toy.exp / ".records/shards.step/1.done").exists)
    os.kill({"group": -run.pid, "run.sh": run.pid, "job": pids[0]}[target], number)
    output = run.communicate()[0]
    assert run.returncode == (1 if target == "job" else -number) and "Traceback" not in output
    assert ("a job was killed" in output) == (target == "job")
    toy.wait_until(lambda: not toy.list_live_processes(pids))
    toy.release()
    toy.pop_trace()
    toy.run("--stop-stage=1")
    assert toy.pop_trace() == ["shard.2"] and (toy.exp / "shard").read_text() == (toy.control / "table").read_text()


def test_run_resumes_after_full_disk(toy):
    (toy.control / "table").write_text("".join(f"u{number:02} {'x' * 1000}\n" for number in range(40)))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    assert f"ERROR: {toy.exp}/shard: File too large" in toy.run(fails=True, preexec_fn=limit_file_size)
    toy.run()
    assert toy.has_expected_output() and toy.pop_trace().count("shard.1") == 1


@pytest.mark.parametrize("cmd", ["run.py --mem 2G", NAIVE])
def test_launcher_accepts_any_experiment_path(toy, cmd):
    toy.exp /= "a b, 'c' \"$d\" `e` x.JOB/é%a"
    toy.run("--cmd", cmd)
    assert toy.has_expected_output()
    assert {path.name for path in (toy.cwd / "exp").iterdir()} == {toy.exp.parent.name}


def test_run_cancels_cluster_jobs_of_killed_run(toy):
    run, pids = toy.start_blocked("shard.2", "--cmd", NAIVE)
    run.kill()
    run.communicate()
    assert len(toy.list_live_processes(pids)) == 2
    toy.run("--stop-stage=0")
    toy.wait_until(lambda: not toy.list_live_processes(pids))
    assert not (toy.exp / "shard.2").exists()


@pytest.mark.parametrize(
    ("cmd", "message"),
    [("absent.pl", "cannot run the launcher"), ("'open", "matching quotes"), ("false", "ended with status 1")],
)
def test_run_reports_bad_launcher(toy, cmd, message):
    assert message in toy.run("--cmd", cmd, fails=True)
