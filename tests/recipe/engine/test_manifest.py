"""A run replaces only what it wrote, and moves stale results to stale/."""

import runpy
import shutil
import signal

import pytest

from pylbv.base.installation import ROOT
from pylbv.base.model_file import save_model
from pylbv.recipe.resume.code import fingerprint_code

STAGE = """
    from_run num_gauss test_sets systems
    for set in "${test_sets[@]#test_sets/}"; do
      out=$exp/results/$set
      step "results/$set" --out "$out" -- sh -c '[ $1 != 13 ] && mkdir -p "$0" && echo $1 >"$0/x"' "$out" "$num_gauss"
    done
    given=$TOY_CONTROL/m.h5
    if uses tv; then step model --in "$given" --out "$exp/model.h5" -- cp "$given" "$exp/model.h5"; fi
"""
FLAGS = ("--train=train", "--test=a b")


@pytest.fixture
def runs(bare):
    save_model(bare.control / "m.h5", {"languages": 2})
    bare.write_stage("01_results", STAGE)
    return bare


def read_contents(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["model.h5", "settings.conf", "results/b/x", "log/model.1.log"])
def test_run_rejects_foreign_file_at_output_path(runs, name):
    (runs.exp / name).parent.mkdir(parents=True)
    (runs.exp / name).write_text("mine")
    assert f"{name} exists and is not" in runs.run(*FLAGS, fails=True)
    assert read_contents(runs.exp) == {name: b"mine"} and not (runs.exp / ".tmp").exists()


def test_run_keeps_replaced_model_and_rewrites_damaged_model(runs):
    runs.run(*FLAGS)
    runs.exp = shutil.copytree(runs.exp, runs.exp.with_name("copy"), copy_function=shutil.copy)
    runs.run(*FLAGS)
    model = runs.exp / "model.h5"
    model.write_bytes(model.read_bytes()[:-9])
    assert runs.parse_step_names(runs.run(*FLAGS)) == {"model"}
    save_model(model, {"languages": 3})  # of the same size
    before = read_contents(runs.exp)
    assert "move it elsewhere" in runs.run(*FLAGS, "--num-gauss=2", fails=True)
    assert read_contents(runs.exp) == before
    runs.run(*FLAGS, "--systems=dot")  # which writes no model
    assert model.read_bytes() == before["model.h5"]


def test_run_archives_stale_results_until_rewritten(runs):
    def read_results():
        found = read_contents(runs.exp)
        return {name: text for name, text in found.items() if not name.startswith((".", "log", "settings", "model"))}

    runs.run(*FLAGS)
    (runs.exp / "results/a/notes").write_text("mine")
    runs.run(*FLAGS, "--test=a", "--num-gauss=2")
    assert read_results() == {"results/a/x": b"2\n", "results/a/notes": b"mine", "stale/results/b/x": b"1\n"}
    runs.run(*FLAGS, "--num-gauss=13", "--systems=dot", fails=True)
    assert read_results().keys() == {"results/a/notes", "stale/results/a/x", "stale/results/b/x", "stale/model.h5"}
    runs.run(*FLAGS, "--num-gauss=3")
    assert read_results() == {"results/a/x": b"3\n", "results/a/notes": b"mine", "results/b/x": b"3\n"}
    runs.run(*FLAGS, "--num-gauss=4", "--stop-stage=0")
    assert (runs.exp / "model.h5").exists() and not (runs.exp / "results/b").exists()


def test_run_restores_archived_results_that_are_up_to_date(runs):
    runs.run(*FLAGS)
    runs.run(*FLAGS, "--num-gauss=13", "--test=c", fails=True)  # before any of the results is verified
    assert (runs.exp / "model.h5").exists() and not (runs.exp / "results/b").exists()
    assert not runs.parse_step_names(runs.run(*FLAGS, "--dry-run"))
    assert not runs.parse_step_names(runs.run(*FLAGS))
    assert (runs.exp / "results/b/x").read_text() == "1\n" and (runs.exp / "model.h5").exists()
    assert not (runs.exp / "stale").exists()


def test_interrupted_run_restores_only_valid_results(runs):
    runs.run(*FLAGS)
    runs.write_stage("01_blocked", 'step blocked toy_step.py "$TOY_CONTROL/table" "$exp/blocked"')
    run, _ = runs.start_blocked("blocked", *FLAGS, "--num-gauss=2", "--stage=1")
    assert (runs.exp / "stale/model.h5").exists()
    run.send_signal(signal.SIGINT)
    assert "as out of date: results\n" in run.communicate()[0]
    assert (runs.exp / "model.h5").exists() and not (runs.exp / "results").exists()
    assert read_contents(runs.exp / "stale") == {"results/a/x": b"1\n", "results/b/x": b"1\n"}


def test_failed_run_restores_nothing_after_unpredictable_stage(runs):
    runs.run(*FLAGS)
    runs.write_stage("01_opaque", 'value=$(sh -c "exit 1")')
    runs.run(*FLAGS, "--num-gauss=2", fails=True)
    assert (runs.exp / "stale/model.h5").exists()


def test_run_keeps_earlier_result_that_is_now_input(runs):
    runs.run(*FLAGS)
    runs.write_stage("02_copy", 'step copy --in "$exp/results/b/x" --out "$exp/x" -- cp "$exp/results/b/x" "$exp/x"')
    runs.run(*FLAGS, "--test=a")
    assert (runs.exp / "x").read_text() == (runs.exp / "results/b/x").read_text() == "1\n"


def test_fingerprint_code_covers_only_reachable_modules(tmp_path):
    library = shutil.copytree(ROOT / "pylbv", tmp_path / "pylbv", ignore=shutil.ignore_patterns("__pycache__"))
    steps = ("compute_features", "train_ubm", "train_classifier", "train_backend", "write_report")

    def fingerprint_steps():
        code = runpy.run_path(str(library / "recipe/resume/code.py"))  # with empty caches
        return {name: code["fingerprint_code"](ROOT / "steps" / f"{name}.py") for name in steps}

    def find_changed_steps(name, line="changed = 1\n"):
        before = fingerprint_steps()
        with (library / name).open("a") as file:
            file.write(line)
        return {step for step, fingerprint in fingerprint_steps().items() if fingerprint != before[step]}

    assert "compute_features" in find_changed_steps("systems/features/mfcc.py") & find_changed_steps(
        "audio/speech_network.npz"
    )
    assert find_changed_steps("backends/svm.py") >= {"train_classifier"}
    assert not find_changed_steps("backends/svm.py") & {"compute_features", "train_ubm"}
    assert find_changed_steps("evaluation/report/templates/page.html") == {"write_report"}
    assert not find_changed_steps("cli/identify.py") | find_changed_steps("systems/features/mfcc.py", "\n# a comment\n")


def test_fingerprint_code_covers_lines_between_multiline_string_and_docstring(tmp_path):
    for size in (1, 2):
        text = f'TEXT = """\nwords\n"""\nSIZE = {size}\n\n\ndef run():\n    """Run."""\n'
        (tmp_path / f"{size}.py").write_text(text)
    assert fingerprint_code(tmp_path / "1.py") != fingerprint_code(tmp_path / "2.py")
