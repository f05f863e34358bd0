import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.audio.source import UnusableAudioError
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

CASES = Path(__file__).parent.parent / "kaldi_cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
REFERENCE = soundfile.read(CASES / "audio_pcm16/a.wav", dtype="int16")[0].astype(float)
EXPECTED_ERRORS = {
    ("audio_failing_pipe", "midway"): "exit status 1 ",
    ("audio_failing_pipe", "nofile"): "exit status 1 .*absent.wav",
    ("audio_failing_pipe", "noprogram"): "exit status 127 .*absent-decoder",
    ("audio_truncated", "empty"): "empty.wav: there are no bytes",
    ("audio_truncated", "half"): "half.wav: truncated",
    ("audio_truncated", "header"): "header.wav: cannot be read",
    ("table_segments_past_end", "r-after"): "passes the end",
    ("table_segments_past_end", "r-over-large"): "passes the end",
    ("table_segments_past_end", "r-short"): "shorter than 0.1 s",
}


def read_samples(directory, utterance, rate):
    return next(
        np.concatenate(list(blocks))
        for key, blocks in read_utterances(list_directory_utterances(directory), rate)
        if key == utterance
    )


def compute_snr(samples):
    return 10 * np.log10(np.sum(REFERENCE**2) / np.sum((samples - REFERENCE) ** 2))


@pytest.mark.parametrize(("case", "utterance"), [(case, key) for case in EXPECTED for key in EXPECTED[case]])
def test_read_utterances_matches_kaldi_or_reports_the_error(kaldi_case, case, utterance):
    kaldi_case(case)
    expected, problems = EXPECTED[case][utterance], []
    directory = read_data_directory(Path(), problems)
    if utterance not in directory.utterances:
        assert "problem" in expected
        assert any(f"'{utterance}'" in problem and "segments:" in problem for problem in problems)
        return
    expected_error = EXPECTED_ERRORS.get((case, utterance))
    program = str(directory.recordings[directory.get_recording_id(utterance)]).split()[0]
    if program in ("sox", "flac", "ffmpeg") and not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    if program == "sph2pipe" and not shutil.which(program):
        expected_error = "sph2pipe.*not found"
    if expected_error:
        with pytest.raises(UnusableAudioError, match=expected_error):
            read_samples(directory, utterance, 8000)
        return
    samples = read_samples(directory, utterance, expected["rate"])
    assert samples.dtype == np.float32
    assert samples.shape == (expected["samples"],)
    if "sha256" in expected:
        assert hashlib.sha256(samples.astype("<i2").tobytes()).hexdigest() == expected["sha256"]
    else:
        assert compute_snr(samples) > 15


def test_read_utterances_resamples_another_rate(kaldi_case):
    kaldi_case("audio_44k")
    assert compute_snr(read_samples(read_data_directory(Path()), "u1", 8000)) > 30
