"""Resuming the real recipe."""

import os
import re
import shutil
import signal

import pytest


@pytest.fixture
def would_run(recipe, tiny_corpus, tiny_experiment):
    return lambda *flags: recipe.parse_step_names(
        recipe.run(*tiny_corpus.flags, "--exp", tiny_experiment, "--dry-run", *flags)
    )


def get_step_prefixes(steps):
    return {step.partition("/")[0] for step in steps}


def test_resource_options_redo_nothing(would_run):
    assert not would_run("--nj=7", "--cmd=run.py", "--least-job-seconds=1")


def test_backend_option_redoes_no_earlier_step(would_run):
    last = {"evaluation", "cross_validation", "report"}
    assert get_step_prefixes(would_run("--backend=gb")) == {"backends", "fusion", "scores", "model", *last}


def test_system_option_redoes_no_step_of_other_system(would_run):
    steps = would_run("--branch-passes=7")
    assert {"extractors/lbv", "vectors/lbv/train_all", "fusion"} <= steps
    assert not get_step_prefixes(steps) & {"features", "ubm", "stats"} and not any(
        "tv" in s for s in steps if "scores/" not in s
    )


def test_seed_reaches_every_trainer_and_redoes_no_features(recipe, tiny_corpus, tiny_experiment):
    output = recipe.run(*tiny_corpus.flags, "--exp", tiny_experiment, "--dry-run", "--seed=1")
    per_system = {f"{step}/{system}" for step in ("extractors", "classifiers", "backends") for system in ("tv", "lbv")}
    assert set(re.findall(r"run (\S+): --seed is", output)) == {"ubm", *per_system, "cross_validation"}
    assert "features" not in get_step_prefixes(recipe.parse_step_names(output))


def test_rejected_run_changes_no_file(recipe, tiny_corpus, tiny_experiment):
    def get_file_times():
        return {path: path.stat().st_mtime_ns for path in tiny_experiment.rglob("*") if path.is_file()}

    before = get_file_times()
    for bad_flags in (["--train=mistyped"], ["--stage=8", "--backend=gb", f"--test={tiny_corpus.dev}"]):
        recipe.run(*tiny_corpus.flags, "--exp", tiny_experiment, *bad_flags, fails=True)
    recipe.run("--train=mistyped", "--exp=new/exp", fails=True)
    assert get_file_times() == before and not (recipe.cwd / "new").exists()


def test_changed_test_label_redoes_only_evaluation(would_run, tiny_corpus, tmp_path):
    labels = shutil.copytree(tiny_corpus.test, tmp_path / "test") / "utt2lang"
    labels.write_text(labels.read_text().replace(" aa\n", " bb\n", 1))
    assert would_run("--test", labels.parent) == {"evaluation/test", "report"}


def test_changed_test_audio_redoes_only_that_set(would_run, tiny_corpus, tmp_path):
    table = shutil.copytree(tiny_corpus.test, tmp_path / "test") / "wav.scp"
    table.write_text(table.read_text().replace(str(tiny_corpus.test), str(table.parent), 1))
    steps = would_run("--test", table.parent)
    assert {"features/sdc/test_sets/test", "scores/fused/test"} <= steps
    assert all(step.endswith("/test") for step in steps - {"report"})


def test_changed_training_label_redoes_no_unsupervised_model(would_run, tiny_corpus, tmp_path):
    labels = shutil.copytree(tiny_corpus.train, tmp_path / "train") / "utt2lang"
    labels.write_text(labels.read_text().replace(" aa\n", " bb\n", 1))
    steps = would_run("--train", labels.parent)
    assert {"branch_gmms", "classifiers/tv"} <= steps
    assert not steps & {"features/sdc/train", "ubm", "stats/ubm", "extractors/tv", "vectors/tv/train_all"}


def test_run_gives_same_scores_after_kills(recipe, tiny_corpus, assert_clean_scores, tmp_path):
    exp = tmp_path / "a b, 'c' \"$d\" x.JOB/é"
    flags = [*tiny_corpus.flags, "--exp", exp, "--stop-stage=8"]
    for trigger_file, kill in {
        "features/train/feats.1.scp": os.killpg,
        ".records/ubm.step/scratch/ubm.h5": os.kill,
        ".records/extractors/lbv.step/scratch/branch2.h5": os.killpg,
        "models/fusion.h5": os.kill,
    }.items():
        run = recipe.start(*flags)
        recipe.wait_until(lambda: (exp / trigger_file).exists() or run.poll() is not None)  # noqa: B023
        if run.poll() is None:
            kill(run.pid, signal.SIGKILL)
        run.communicate()
    recipe.run(*flags)
    assert_clean_scores(exp, "fused")
    passes = re.findall(r"^Iteration \d+", (exp / "log/ubm.1.log").read_text(), re.MULTILINE)
    assert len(passes) - len(set(passes)) <= 1


def test_help_fits_screen_and_names_existing_options(recipe):
    short, whole = recipe.run("--train", "absent", "--help"), recipe.run("--train", "absent", "--help-all")
    assert len(short.splitlines()) <= 24
    assert {"--stop-stage", "--train"} < set(re.findall("--[a-z-]+(?= )", short)) - {"--help-all"} < set(whole.split())
