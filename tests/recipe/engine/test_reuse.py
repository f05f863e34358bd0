"""--reuse copies what is up to date in an earlier experiment, and logged commands run again by hand."""

import re
import runpy
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from pylbv.base.model_file import load_model
from pylbv.base.program import run_command


def list_copied_steps(output):
    return {a or b for a, b in re.findall(r"(?m)^  (?:would copy (\S+)|(\S+) .*\(copied\))$", output)}


def get_file_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


@pytest.fixture
def earlier(toy):
    """Return a finished toy experiment, and point `toy` at a new one."""
    toy.run()
    toy.pop_trace()
    source, toy.exp = toy.exp, toy.exp.with_name("new experiment")
    return source


def test_reuse_copies_only_unchanged_steps(toy, earlier):
    before, flags = get_file_times(earlier), ("--reuse", earlier, "--num-gauss=2", "--nj=1")
    assert list_copied_steps(toy.run(*flags, "--dry-run")) == list_copied_steps(toy.run(*flags)) == {"shards", "right"}
    assert toy.pop_trace() == ["last", "left"] and toy.has_expected_output("2")
    (toy.exp / "right").write_text("edited in place")
    assert get_file_times(earlier) == before
    shutil.rmtree(earlier)
    assert toy.parse_step_names(toy.run("--num-gauss=2")) == {"right"}


def test_reuse_skips_altered_outputs_and_changed_inputs(toy, earlier):
    (earlier / "left").write_text("damaged")
    assert list_copied_steps(toy.run("--reuse", earlier)) == {"shards", "right"}
    assert toy.has_expected_output()
    (toy.control / "table").write_text("other x\n")
    assert not list_copied_steps(toy.run("--reuse", earlier))
    assert toy.has_expected_output()


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "is not an experiment"), ("exp", "overlaps"), (".", "overlaps")]
)
def test_reuse_rejects_unusable_directory(toy, name, message):
    assert message in toy.run("--reuse", name, fails=True)
    assert not toy.exp.exists()


def test_logged_external_command_runs_from_another_directory(bare):
    step = """step copy --split table --out "$exp/copy.JOB" -- sh -c 'cat - trace >"$0"' "$exp/copy.JOB" """
    bare.write_stage("01_copy", f'cd "$TOY_CONTROL"\n{step}')
    bare.run()
    expected = (bare.exp / "copy.2").read_text()
    (bare.exp / "copy.2").unlink()
    command = (bare.exp / "log/copy.2.log").read_text().splitlines()[0].removeprefix("# ")
    subprocess.run(["bash", "-c", command], stdin=subprocess.DEVNULL, check=True)
    assert (bare.exp / "copy.2").read_text() == expected != ""


def test_reused_experiment_is_independent_and_every_logged_command_runs(
    recipe, tiny_corpus, tiny_experiment, assert_clean_scores, tmp_path
):
    exp = tmp_path / "new experiment"
    output = recipe.run(*tiny_corpus.flags, "--reuse", tiny_experiment, "--exp", exp)
    assert recipe.parse_step_names(output) == list_copied_steps(output) > {"ubm", "model", "report"}
    for table in exp.rglob("*.scp"):
        assert str(tiny_experiment) not in table.read_text()

    before, logs = get_file_times(tiny_experiment), sorted((exp / "log").rglob("*.log"))
    assert len(logs) > 40
    for log in logs:
        assert run_in_process(read_logged_arguments(log)) == 0, log
    assert get_file_times(tiny_experiment) == before
    assert_clean_scores(exp, "fused")

    for name, model in {"ubm": "ubm.h5", "extractors/tv": "tv/extractor.h5"}.items():
        original = load_model(exp / "models" / model, object)
        shutil.copy(tiny_experiment / "models/ubm.h5", exp / "models")
        assert run_in_process([*read_logged_arguments(exp / f"log/{name}.1.log"), "--seed=1"]) == 0
        pair = original, load_model(exp / "models" / model, object)
        assert not np.allclose(*(each.means if name == "ubm" else each.subspaces[0].loadings for each in pair))


def read_logged_arguments(log):
    """Return the script and its arguments from the first line of `log`."""
    return shlex.split(re.fullmatch(r"# \(cd .* && (.*)\)", log.read_text().splitlines()[0])[1])[1:]


def run_in_process(arguments):
    """Run the script `arguments[0]` without starting an interpreter, and return its exit status."""
    members = runpy.run_path(arguments[0], run_name="step").values()
    program = [member for member in members if isinstance(member, type) and member.__module__ == "step"][-1]
    return run_command(program, arguments[1:], arguments[0])
