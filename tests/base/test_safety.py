"""No program replaces an input; a step replaces its outputs; a command replaces pylbv's files, or any with --force."""

import os
import runpy
import shutil
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from matplotlib.figure import Figure

import pylbv
from pylbv.base.figures import save_figure
from pylbv.base.model_file import save_model
from pylbv.base.options import iterate_parameters
from pylbv.base.program import run_command
from pylbv.base.safety import Output, check_outputs, is_replaceable
from pylbv.cli.main import COMMANDS, main
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, write_vectors

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests" / "recogniser" / "tiny_model"


def load_program_class(program):
    defined = runpy.run_path(str(ROOT / program), run_name="step").values()
    return next((each for each in defined if isinstance(each, type) and each.__module__ == "step"), None)


def run(command):
    program, *arguments = command.split() if isinstance(command, str) else command
    return main(arguments) if program == "pylbv" else run_command(load_program_class(program), arguments, program)


def snapshot_files():
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None for path in Path().rglob("*")
    }


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(TINY / "clips", "clips")
    shutil.copy(TINY / "model.h5", "model.h5")
    Path("s.tsv").write_text("segmentid\ta\tb\nu1\t1\t0\nu2\t0\t2\nu3\t1\t2\nu4\t3\t1\n")
    Path("key").write_text("u1 a\nu2 b\nu3 a\nu4 b\n")
    Path("vectors.txt").write_text("u1 1 2\nu2 3 4\nu3 5 6\nu4 7 8\n")
    for name in ("notes.txt", "mine/det.png", "mine/languages", "mine/utt2spk"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("my own\n")
    Path("link").symlink_to("s.tsv")
    os.link("key", "twin")
    Path("data").mkdir()
    clips = zip(("u1", "u2", "u3", "u4"), sorted(Path("clips").iterdir()), strict=True)
    Path("data/wav.scp").write_text("".join(f"{name} {clip}\n" for name, clip in clips))
    shutil.copy("key", "data/utt2lang")


@pytest.fixture
def assert_rejected(capsys):
    def check(command, message):
        before = snapshot_files()
        assert run(command) == 1
        assert message in capsys.readouterr().err
        assert snapshot_files() == before

    return check


@pytest.mark.parametrize(
    "command",
    [
        "pylbv score s.tsv key --report key --force",
        "pylbv score s.tsv key --report twin",
        "pylbv score link key --report mine/../s.tsv",
        "pylbv score s.tsv data --report data/utt2lang --force",
        "pylbv enroll model.h5 clips/aa.flac --language zz -o clips/aa.flac",
        "pylbv enroll model.h5 clips --language zz -o clips/ab.flac --force",
        "pylbv enroll model.h5 --drop aa -o model.h5",
        "pylbv enroll model.h5 data -o clips/ab.flac --force",
        "local/export_nist.py s.tsv s.tsv",
        "local/export_nist.py s.tsv link",
        "steps/merge_tables.py key key",
        "steps/import_vectors.py vectors.txt key ark,t:vectors.txt",
        "steps/compute_features.py data ark,scp:new.ark,data/wav.scp",
    ],
)
def test_check_outputs_rejects_input(command, assert_rejected):
    assert_rejected(command, "is also an input")


@pytest.mark.parametrize(
    "command",
    [
        "pylbv score s.tsv key --intervals false --plots new --report notes.txt",
        "pylbv score s.tsv key --intervals false --report model.h5",
        "pylbv score s.tsv key --intervals false --plots mine",
        "pylbv enroll model.h5 --drop aa -o notes.txt",
        "pylbv segment model.h5 clips/aa.flac --timeline mine/det.png",
    ],
)
def test_command_replaces_foreign_file_only_with_force(command, assert_rejected):
    assert_rejected(command, "--force")
    assert run(f"{command} --force") == 0
    assert run(command) == 0


def test_every_command_with_output_declares_force():
    for name in COMMANDS.keys() - {"init"}:  # which needs an empty directory
        cls = resolve_name(COMMANDS[name])
        if name != "run" and any(parameter.role == "output" for parameter in iterate_parameters(cls)):
            assert "force" in cls.__dataclass_fields__, cls


def test_register_files_rejects_unlisted_file(assert_rejected):
    assert_rejected("utils/split_by_speaker.py --share 0.5 data new mine", "mine/utt2spk exists and is not")


def test_evaluate_keeps_file_that_was_not_named(assert_rejected, tiny_experiment):
    command = ["steps/evaluate.py", "--intervals=false", f"{tiny_experiment}/data/test_sets/test", "notes.json"]
    assert_rejected([*command, f"{tiny_experiment}/scores/fused/test"], "notes.txt exists and is not")


@pytest.mark.parametrize("name", ["eer_by_backend.png", "results.tsv"])
def test_study_keeps_foreign_file(name, assert_rejected):
    Figure(figsize=(1, 1), dpi=120).savefig(f"mine/{name}", format="png")
    assert_rejected("steps/study_backends.py data --output mine", f"{name} exists and is not")


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_is_replaceable_recognises_only_plots_from_save_figure(suffix):
    figure = Figure(figsize=(1, 1))
    save_figure(figure, Path(f"ours.{suffix}"), dpi=130)
    figure.savefig(f"theirs.{suffix}", dpi=130)
    assert is_replaceable(Output(Path(f"ours.{suffix}"), "plot"))
    assert not is_replaceable(Output(Path(f"theirs.{suffix}"), "plot"))


def test_check_outputs_rejects_one_name_for_two_outputs(assert_rejected):
    assert_rejected("steps/compute_features.py data ark:out --utt2num-frames mine/../out", "two outputs")


@pytest.mark.parametrize(
    "source",
    ["ark:v.ark", "scp:v.scp", "v.scp", "scp:copy.scp", "ark:cat v.ark |", "ark:copy-vector scp:v.scp ark:- |"],
)
def test_check_outputs_rejects_archive_that_is_read(source, assert_rejected):
    assert run("steps/import_vectors.py vectors.txt key ark,scp:v.ark,v.scp") == 0
    shutil.copy("v.scp", "copy.scp")
    assert_rejected(["steps/import_vectors.py", source, "key", "ark:v.ark"], "is also an input")


def test_check_outputs_rejects_file_that_input_directory_holds_or_lists(assert_rejected):
    assert run("steps/import_scores.py s.tsv key scores") == 0
    assert_rejected("steps/merge_scores.py scores scores", "is also an input")
    assert run("steps/import_vectors.py vectors.txt key ark,scp:v.ark,data/feats.scp") == 0
    assert_rejected("steps/compute_features.py data ark:v.ark", "is also an input")
    assert_rejected("steps/compute_features.py --input-features raw data ark,scp:v.ark,data/feats.scp", "is also an")
    Path("data/feats.scp").unlink()
    assert run("utils/subset_data_dir.py data small") == 0
    assert_rejected("utils/subset_data_dir.py data small --utt-list small/utt2spk", "is also an input")


@pytest.mark.parametrize(
    "command",
    [
        "local/export_nist.py s.tsv out.txt",
        "steps/import_scores.py s.tsv key out",
        "steps/compute_features.py data ark,scp:out.ark,data/feats.scp --utt2num-frames data/utt2num_frames",
        "local/export_nist.py s.tsv data/trials --key data",
    ],
)
def test_step_can_be_repeated(command):
    assert run(command) == 0
    first = snapshot_files()
    assert run(command) == 0
    assert snapshot_files().keys() == first.keys()
    assert snapshot_files() != first
    assert not list(Path().rglob(".*"))


def test_step_replaces_output_that_it_is_given():
    write_vectors("ark:theirs.ark", ["other"], np.ones((1, 2)))
    assert run("steps/import_vectors.py vectors.txt key ark:theirs.ark") == 0
    assert list(Archive("ark:theirs.ark")) == ["u1", "u2", "u3", "u4"]


def test_logged_command_runs_again(tiny_experiment):
    """On a copy of its outputs, since the experiment is shared."""
    shutil.copytree(tiny_experiment / "vectors", "vectors")
    log = min((tiny_experiment / "log/vectors/tv").glob("dev*.1.log"))
    command = (
        log.read_text()
        .splitlines()[0]
        .removeprefix("# ")
        .replace(f"{tiny_experiment}/vectors", f"{Path.cwd()}/vectors")
    )
    (archive,) = Path("vectors/tv", log.name.partition(".")[0]).glob("*.1.ark")
    content, inode = archive.read_bytes(), archive.stat().st_ino
    subprocess.run(["bash", "-c", command], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert archive.read_bytes() == content and archive.stat().st_ino != inode


def test_step_writes_to_streams_and_empty_files(capfd):
    Path("from_mktemp").touch()
    for output in ("from_mktemp", "/dev/stdout", "/dev/null"):
        assert run(f"local/export_nist.py s.tsv {output}") == 0
    assert Path("from_mktemp").read_text() == capfd.readouterr().out != ""


def test_save_replaces_only_model_or_empty_file_without_force():
    recogniser = pylbv.load("model.h5")
    with pytest.raises(InputError, match="exists and is not"):
        recogniser.save("notes.txt")
    assert Path("notes.txt").read_text() == "my own\n"
    save_model(Path("other.h5"), {"a": 1})
    Path("empty").touch()
    for name in ("other.h5", "empty", "notes.txt"):
        recogniser.save(name, force=name == "notes.txt")
        assert pylbv.load(name).languages == recogniser.languages


def test_sync_directory_ignores_manifest_entries_outside_directory():
    Path("out").mkdir()
    Path("out/.files").write_text(f"../notes.txt\n{Path('s.tsv').absolute()}\n")
    assert run("utils/subset_data_dir.py data out") == 0
    assert Path("notes.txt").exists()
    assert Path("s.tsv").exists()


def test_every_step_declares_files_of_its_output_directories():
    classes = filter(None, (load_program_class(step) for step in (ROOT / "steps").glob("*.py")))
    outputs = [each for cls in classes for each in iterate_parameters(cls) if each.role == "output"]
    directories = [each for each in outputs if "folder for" in each.help or "directory for" in each.help]
    assert [each.name for each in directories if not each.files] == ["out_dir"]  # stage 0's, which has a manifest


def test_check_outputs_does_not_claim_origin_of_file_without_signature(tmp_path):
    (tmp_path / "out.csv").write_text("path,lid_language\n")
    with pytest.raises(InputError, match=r"out\.csv exists; give the output another name"):
        check_outputs([Output(tmp_path / "out.csv")])
