import os
import re
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import soundfile

import pylbv
from pylbv.cli.main import main
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.errors import InputError
from pylbv.recipe.train import settings, work
from pylbv.recipe.train.sources import merge_sources, read_sources

TESTS = Path(__file__).parents[1]
# It writes its flags into the report, and fails at the stage that $LAST names.
RECIPE = f"""
exp=${{!#}} && exp=${{exp#--exp=}}
mkdir -p "$exp/cross_validation" && echo "Stage 0: data" && [[ $LAST != 0 ]] || exit 1
echo run >>"$exp/cross_validation/summary.txt" && echo "Stage 1: features" && [[ $LAST != 1 ]] || exit 1
cp "{TESTS}/recogniser/tiny_model/model.h5" "$exp"
echo '<!DOCTYPE html><link rel="icon" href="data:,"><title>Language recognition results: ' "$@" >"$exp/report.html"
"""


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def train(tmp_path, monkeypatch, capfd):
    """Run `pylbv train` with a mock run.sh."""
    write_files({tmp_path / "run.sh": RECIPE, "audio/cs/1.wav": "", "audio/pl/1.wav": ""})
    monkeypatch.setattr(work, "RECIPE", tmp_path)
    monkeypatch.setattr(settings, "find_weights", lambda name: None)

    def run(command, status=0, last=""):
        monkeypatch.setenv("LAST", last)
        assert main(["train", *command.split()]) == status
        return "".join(capfd.readouterr())

    return run


def list_directory(directory="."):
    return sorted(os.listdir(directory))  # noqa: PTH208


def test_train_writes_only_model_and_report_from_two_sources(spoken, run_program):
    rows = ["path,language"]
    for language, take in product(["czech", "hindi"], range(1, 5)):
        name = f"audio/{language}/s{take}{language}/a.wav" if take < 4 else f"more/{language}.wav"
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, spoken(language, 3, take), 8000)
        rows += [f"{language}.wav,{language}"] if take == 4 else []
    write_files({"more/list.csv": "\n".join(rows)})
    encoder = f"--encoder={TESTS / 'released' / 'whisper'}"
    command = "python3", "-m", "pylbv.cli.main", "train", "audio", "more/list.csv", "-o", "m.h5", encoder, "--nj=1"
    out = run_program("/usr/bin/env", *command).stdout
    assert "Cross-validated accuracy: " in out
    assert "8 utterances" in out
    assert len(out.splitlines()) < 25
    assert list_directory() == ["audio", "m.h5", "m.html", "more"]
    recogniser = pylbv.load("m.h5")
    assert (recogniser.languages, list(recogniser.model.systems)) == (("czech", "hindi"), ["neural"])
    assert not recogniser.model.synthetic
    assert "fused" not in Path("m.html").read_text()


def test_train_resumes_failed_run_and_restarts_finished_run(train):
    assert "remove .m.h5.work" in train("audio -o m.h5", status=1, last="1")
    assert list_directory() == [".m.h5.work", "audio"]
    assert "run\nrun\n" in train("audio -o m.h5")
    assert list_directory() == ["audio", "m.h5", "m.html"]
    assert "run\nrun\n" not in train("audio -o m.h5")


def test_train_keeps_old_model_and_leaves_nothing_on_rejected_data(train):
    train("audio -o m.h5")
    before = Path("m.h5").stat()
    train("audio -o m.h5", status=1, last="0")
    assert list_directory() == ["audio", "m.h5", "m.html"]
    assert Path("m.h5").stat().st_ino == before.st_ino


def test_train_accepts_output_inside_audio_directory(train):
    for _ in range(2):
        train("audio -o audio/m.h5")
    assert list_directory("audio") == ["cs", "m.h5", "m.html", "pl"]


@pytest.mark.parametrize("name", ["m.h5", "m.html", ".m.h5.work/notes"])
def test_train_does_not_replace_user_files(train, name):
    write_files({name: "mine"})
    assert "another name" in train("audio -o m.h5", status=1)
    assert Path(name).read_text() == "mine"
    assert len(list_directory()) == 2


@pytest.mark.parametrize("table", ["wav.scp", "feats.scp"])
def test_train_requires_allow_pipes(train, table):
    write_files({f"data/{table}": "a touch ran; cat a.wav |\n", "data/utt2lang": "a cs\n", "mfcc.conf": ""})
    assert "--allow-pipes" in train("data -o m.h5 --mfcc-config mfcc.conf", status=1)
    train("data -o m.h5 --mfcc-config mfcc.conf --allow-pipes")


def test_train_uses_paper_systems_for_features_without_audio(train):
    write_files({"data/feats.scp": "a a.ark:2\n", "data/utt2lang": "a cs\n", "mfcc.conf": ""})
    assert "--mfcc-config" in train("data -o m.h5", status=1)
    assert "features but no audio, unlike the rest" in train("data audio -o m.h5", status=1)
    train("data -o m.h5 --mfcc-config mfcc.conf")
    assert "--input-features=raw --systems=tv lbv --mfcc-config=mfcc.conf" in Path("m.html").read_text()


def test_offline_the_message_says_how_to_bring_the_weights_and_that_works(run_program, tmp_path):
    write_files({"audio/cs/1.wav": ""})
    command = "python3", "-m", "pylbv.cli.main", "train", "audio", "-o", "m.h5"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    message = run_program("/usr/bin/env", *command, fails=True, env=offline).stderr
    assert list_directory() == ["audio"]
    assert "--encoder DIR" in message
    wanted = Path(re.search(r"--local-dir (\S+)", message)[1])
    for name in settings.read_default_encoders():
        Path("DIR", Path(name).name).mkdir(parents=True)
    (flag,) = (
        flag for flag in settings.build_recipe_flags(DataDirectory(Path()), None, "DIR", None) if "--encoder" in flag
    )
    assert flag.startswith(f"--encoder={wanted}")


def test_build_recipe_flags_warns_of_encoder_that_directory_lacks(caplog):
    Path("DIR/whisper-base").mkdir(parents=True)
    assert "--encoder=DIR/whisper-base" in settings.build_recipe_flags(DataDirectory(Path()), None, "DIR", None)
    assert "DIR/whisper-small does not exist" in caplog.text


def test_train_names_files_without_language(train):
    write_files({"audio/stray.wav": ""})
    assert "audio: no language for stray; move each file" in train("audio -o m.h5", status=1)


def merge_and_list(*paths):
    write_files(
        {f"all/{name}": text for name, text in merge_sources(read_sources(list(map(Path, paths)), False)).items()}
    )
    merged = read_data_directory(Path("all"))
    files = {key: os.path.relpath(merged.recordings[merged.get_recording_id(key)].path) for key in merged.utterances}
    return sorted((files[key], merged.utt2lang[key], merged.speakers.get(key, "")) for key in files)


def test_merge_sources_keeps_utterances_with_equal_ids():
    write_files({"a/cs/1.wav": "", "b/cs/1.wav": "", "b/pl/ann/1.wav": ""})
    write_files(
        {"c/wav.scp": "r x.wav\n", "c/segments": "cs-1 r 1 2\n", "c/utt2lang": "cs-1 pl\n", "c/utt2spk": "cs-1 ann\n"}
    )
    expected = [("a/cs/1.wav", "cs", ""), ("b/cs/1.wav", "cs", ""), ("b/pl/ann/1.wav", "pl", "ann")]
    assert merge_and_list("c", "a", "b", "./a/") == [*expected, ("x.wav", "pl", "ann")]


@pytest.mark.parametrize(("names", "speaker"), [(("north", "south"), ""), (("Czech", "pl"), "ann")])
def test_read_sources_takes_each_directory_as_language(names, speaker):
    write_files({Path(names[0], speaker, "1.wav"): "", Path(names[1], "1.wav"): ""})
    assert [row[1:] for row in merge_and_list(*names)] == [(names[0], speaker), (names[1], "")]


def test_read_sources_does_not_take_splits_for_languages():
    write_files({"ds/train/1.wav": "", "ds/test/2.wav": ""})
    with pytest.raises(InputError, match="language"):
        merge_and_list("ds/train", "ds/test")


def test_train_names_work_directory_on_interrupt(spoken):
    for language, take in product(["czech", "hindi"], range(1, 5)):
        Path("audio", language).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"audio/{language}/{take}.wav", spoken(language, 3, take), 8000)
    command = [sys.executable, "-m", "pylbv.cli.main", "train", "audio", "-o", "m.h5", "--systems=tv", "--nj=1"]
    environment = os.environ | {"PYTHONPATH": str(TESTS.parent)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("Analysing"))
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
    assert "remove .m.h5.work" in errors
    assert "--stage" not in errors
    assert Path(".m.h5.work/exp").is_dir()
