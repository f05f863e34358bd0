from pathlib import Path

import pytest

from pylbv.base.tables import read_table, write_table
from pylbv.errors import InputError

SILENT, BROKEN = "no speech: 0 voiced frames", "unreadable: exit status 1"


@pytest.fixture
def check_features(make_set, call):
    keys = list(read_table(make_set("d", "en de") / "utt2lang"))
    call("steps/prepare_data.py", "--train", "d", "out")

    def run(skipped, *flags, lost=()):
        write_table(Path("feats/skipped"), skipped)
        write_table(Path("feats/utt2num_frames"), {key: 9 for key in keys if key not in skipped and key not in lost})
        call("steps/check_features.py", *flags, "out/train/audio", "feats", "listing")

    return run


def test_check_skipped_lists_silence_and_one_bad_recording(check_features, caplog):
    skipped = {"d-de-0": SILENT, "d-de-1": SILENT, "d-en-0": BROKEN}
    check_features(skipped, "--utt2lang=out/train/utt2lang")
    assert read_table(Path("listing")) == skipped
    assert all(key in caplog.text for key in skipped) and "exit status 1" in caplog.text


def test_check_skipped_rejects_too_many_unreadable(check_features):
    with pytest.raises(InputError, match=r"2 of 6 utterances cannot be read"):
        check_features({"d-de-0": BROKEN, "d-en-0": BROKEN})


def test_check_skipped_rejects_silent_language_only_for_training(check_features):
    german = {f"d-de-{number}": SILENT for number in range(3)}
    check_features(german)
    with pytest.raises(InputError, match="no usable speech is left in de"):
        check_features(german, "--utt2lang=out/train/utt2lang")
    with pytest.raises(InputError, match="no usable speech at all"):
        check_features(german | {f"d-en-{number}": SILENT for number in range(3)}, "--utt2lang=out/train/utt2lang")


def test_check_skipped_rejects_unaccounted_utterance(check_features):
    with pytest.raises(InputError, match="d-en-1 are neither"):
        check_features({}, lost=["d-en-1"])
