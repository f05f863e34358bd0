"""Run the examples of docs/quick-start.md and docs/reference/python.md, as written, on the demo's speech."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

DOCS = Path(__file__).parents[2] / "docs"
DEMO = DOCS.parent / "egs/lre11/demo/audio"
LANGUAGES = {"audio/czech": "czech", "audio/polish": "polish", "audio/spanish": "spanish", "more/welsh": "mandarin"}

# The encoder's weights would have to be downloaded, so i-vectors replace it. Augmentation would triple the audio.
PYLBV = """pylbv() {
    case $1 in train) set -- "$@" --systems tv --nj 1 ;; run) set -- "$@" --augment= --nj 1 ;; esac
    python3 -m pylbv.cli.main "$@"
}
"""


def read_code_blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def read_speech(language, voice):
    return soundfile.read(DEMO / f"train-{language}-{voice:04}.opus", frames=10 * 8000)[0]  # the demo is at 8 kHz


def test_quick_start_and_python_examples_run(run_program, tmp_path, monkeypatch, capsys):
    for (directory, language), voice in product(LANGUAGES.items(), range(1, 13)):
        (tmp_path / directory / f"{language}{voice}").mkdir(parents=True)
        soundfile.write(tmp_path / directory / f"{language}{voice}/a.wav", read_speech(language, voice), 8000)
    (tmp_path / "calls").mkdir()
    soundfile.write(tmp_path / "calls/a.wav", read_speech("czech", 13), 8000)
    soundfile.write(tmp_path / "talk.wav", read_speech("polish", 1), 8000)
    meeting = [read_speech(language, voice) for language in ("czech", "spanish") for voice in (1, 2)]
    soundfile.write(tmp_path / "meeting.wav", np.concatenate(meeting), 8000)

    script = PYLBV + read_code_blocks("quick-start.md", "sh")
    stdout = run_program("/usr/bin/env", "bash", "-eo", "pipefail", "-c", script, cwd=tmp_path).stdout
    assert re.search(r"^talk +polish", stdout, re.MULTILINE)
    assert "new.h5 has 3 languages: czech, polish, welsh" in stdout
    turns = [line.split()[7] for line in (tmp_path / "meeting.rttm").read_text().splitlines()]
    assert (turns[0], turns[-1]) == ("czech", "spanish")

    monkeypatch.chdir(tmp_path)
    exec(read_code_blocks("reference/python.md", "python"), {})
    assert capsys.readouterr().out.startswith("polish")
