import io
import json
import os
import select
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.cli.main import main
from pylbv.recogniser.options import split_model_argument

TINY_MODEL_DIRECTORY = Path(__file__).parent.parent / "recogniser" / "tiny_model"
MODEL, CLIPS = TINY_MODEL_DIRECTORY / "model.h5", TINY_MODEL_DIRECTORY / "clips"


@pytest.fixture
def run_pylbv(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


def test_identify_continues_after_a_missing_file_and_exits_with_1(run_pylbv):
    out, err = run_pylbv("identify", MODEL, "gone.wav", CLIPS, status=1)
    rows = [line.split()[:2] for line in out.splitlines()[1:]]
    assert rows == [["gone", "unreadable"], ["aa", "aa"], ["ab", "ab"], ["ba", "ba"], ["bb", "none"]]
    assert "ERROR: gone: gone.wav" in err


def test_identify_accepts_wav_scp(run_pylbv, tmp_path):
    (tmp_path / "wav.scp").write_text(f"first {CLIPS}/aa.flac\n")
    assert run_pylbv("identify", MODEL, tmp_path / "wav.scp").out.splitlines()[1].split()[:2] == ["first", "aa"]


def test_identify_rejects_a_directory_as_the_model(run_pylbv):
    assert f"such as {MODEL}" in run_pylbv("identify", TINY_MODEL_DIRECTORY, CLIPS, status=1).err


def test_identify_tsv_matches_the_recipes_scores(run_pylbv):
    actual = [line.split("\t") for line in run_pylbv("identify", MODEL, CLIPS, "--format", "tsv").out.splitlines()]
    header, *rows = (line.split("\t") for line in (TINY_MODEL_DIRECTORY / "scores.tsv").read_text().splitlines())
    assert actual[0] == header
    assert [float(cell) for cell in actual[1][1:]] == pytest.approx([float(cell) for cell in rows[0][1:]], abs=2e-3)


def test_identify_json_applies_languages_and_priors(run_pylbv):
    arguments = ["identify", MODEL, CLIPS / "aa.flac", "--format=json", "--languages", "aa,ab,ba", "--priors"]
    (result,) = json.loads(run_pylbv(*arguments, "aa=0").out)
    assert (result["answer"], result["language"]) == ("none of these", "ab")
    assert list(result["probabilities"]) == ["ab", "ba"]
    assert "czech=0.6" in run_pylbv(*arguments, "aa", status=1).err


def test_segment_writes_rttm_segments_and_a_timeline(run_pylbv, tmp_path):
    fields = run_pylbv("segment", MODEL, CLIPS / "ba.flac", "--timeline", tmp_path / "turns.png").out.split()
    assert " ".join(fields[:8]) == "SPEAKER ba 1 0.00 1.50 <NA> <NA> ba"
    assert len(fields) == 10
    assert (tmp_path / "turns.png").read_bytes().startswith(b"\x89PNG")
    segments = run_pylbv("segment", MODEL, CLIPS / "ba.flac", "--format", "segments").out
    assert segments == "ba-00000000-00000150-ba ba 0.00 1.50\n"


def test_enroll_drops_a_language_without_data_and_info_shows_it(run_pylbv, tmp_path):
    assert "-o" in run_pylbv("enroll", MODEL, "--drop", "ab", status=1).err
    run_pylbv("enroll", MODEL, "--drop", "ab", "-o", tmp_path / "new.h5")
    assert json.loads(run_pylbv("info", tmp_path / "new.h5", "--json").out)["languages"] == ["aa", "ba", "oos"]
    assert "a: aa; b: ba" in run_pylbv("info", tmp_path / "new.h5").out
    assert "not a pylbv model" in run_pylbv("info", CLIPS / "aa.flac", status=1).err


def test_init_creates_a_recipe_that_runs_its_edited_files(run_pylbv, run_program, tiny_corpus, tmp_path):
    recipe = tmp_path / "my recipe"
    run_pylbv("init", recipe)
    assert "not empty" in run_pylbv("init", recipe, status=1).err
    with (recipe / "conf/recipe.conf").open("a") as conf, (recipe / "egs/lre11/00_data.sh").open("a") as stage:
        conf.write("--cmn-window=123\n")
        stage.write("echo my own stage\n")
    options = [*tiny_corpus.flags, "--stop-stage=0", "--exp", tmp_path / "exp"]
    assert "my own stage" in run_program(recipe / "run.sh", *options, env={"PYLBV_PYTHON": ""}).stdout
    assert "--cmn-window=123" in (tmp_path / "exp/settings.conf").read_text()
    assert not (recipe / ".venv").exists()


def test_identify_jsonl_has_a_line_for_each_result_with_its_path_and_channel(run_pylbv):
    lines = run_pylbv("identify", MODEL, CLIPS, "--format", "jsonl").out.splitlines()
    results = json.loads(run_pylbv("identify", MODEL, CLIPS, "--format", "json").out)
    assert list(map(json.loads, lines)) == results
    assert (results[0]["path"], results[0]["channel"]) == (str(CLIPS / "aa.flac"), 0)


def test_identify_exits_on_interrupt_while_a_pipe_is_blocked(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    command = [sys.executable, "-m", "pylbv.cli.main", "identify", MODEL, CLIPS / "aa.flac", pipe]
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
    with subprocess.Popen(command, preexec_fn=restore_sigint) as process, pipe.open("wb"):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


def test_identify_closes_the_json_list_when_interrupted():
    wav = io.BytesIO()
    soundfile.write(wav, np.zeros(3 * 8000), 8000, "PCM_16", format="WAV")
    command = [sys.executable, "-m", "pylbv.cli.main", "identify", MODEL, "-", "--every=2", "--format=json"]
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=restore_sigint, **pipes) as process:
        process.stdin.write(wav.getvalue())
        process.stdin.flush()
        first_line = process.stdout.readline()  # it ends when the first result is printed
        process.send_signal(signal.SIGINT)
        assert [result["seconds"] for result in json.loads(first_line + process.stdout.read())] == [2]
        assert process.wait(60) == -signal.SIGINT


def test_identify_prints_results_before_a_live_stream_ends(tiny_corpus):
    samples = (32768 * tiny_corpus.babble("ba", 5, np.random.default_rng(0))).astype("<i2")
    wav = io.BytesIO()
    soundfile.write(wav, samples[:0], 8000, "PCM_16", format="WAV")  # a header of length 0, as recorders stream it
    command = [sys.executable, "-m", "pylbv.cli.main", "identify", MODEL, "-", "--every=2", "--format=jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(wav.getvalue() + samples[: 3 * 8000].tobytes())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 120)[0]
        first_line = process.stdout.readline()
        rest, _ = process.communicate(samples[3 * 8000 :].tobytes())
    results = [json.loads(line) for line in [first_line, *rest.splitlines()]]
    assert [result["seconds"] for result in results] == pytest.approx([2, 4, 5], abs=0.3)
    assert results[-1]["answer"] == "ba"


def test_split_model_argument_detects_a_model_by_name_or_content(tmp_path):
    (tmp_path / "nameless").write_bytes(MODEL.read_bytes())
    for model in (tmp_path / "nameless", tmp_path / "mistyped.H5"):
        assert split_model_argument([str(model), "a.wav"]) == (model, ["a.wav"])
    for first_word in ("-", "scp:wav.scp", str(CLIPS), str(CLIPS / "aa.flac"), "x" * 5000):
        assert split_model_argument([first_word, "a.wav"]) == (None, [first_word, "a.wav"])
