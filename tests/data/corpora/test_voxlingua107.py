from collections import Counter

import pytest

from pylbv.base.tables import read_table
from pylbv.data.corpora.options import VoxLinguaOptions
from pylbv.data.corpora.voxlingua107 import prepare_voxlingua107
from pylbv.data.languages.branches import assign_branches
from pylbv.data.readers.directory import read_data_directory
from pylbv.errors import InputError

CODES = """ab af am ar as az ba be bg bn bo br bs ca ceb cs cy da de el en eo es et eu fa fi fo fr gl gn gu gv ha haw hi
hr ht hu hy ia id is it iw ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc pa pl ps pt
ro ru sa sco sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi war yi yo zh"""


def add_video(directory, video, clip_count):
    """Create `clip_count` empty files named as 9 s clips of `video`, so that 400 make an hour."""
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(clip_count):
        (directory / f"{video}__U__S{number}---{10 * number:04}.500-{10 * number + 9:04}.500.wav").touch()


@pytest.fixture
def corpus(tmp_path):
    """Create two languages, each with 21 videos, one of which is also in the development set."""
    for code in ("iw", "ceb"):
        for number in range(21):
            add_video(tmp_path / "vox" / code, f"-{code}__{number:02}_x", 40 if number == 5 else 6)
        add_video(tmp_path / "vox/dev" / code, f"-{code}__00_x", 2)
    return tmp_path / "vox"


def prepare_subsets(corpus, name, **options):
    """Prepare `corpus` in the directory `name`, and return each subset's utt2spk."""
    prepare_voxlingua107(corpus, corpus.parent / name, VoxLinguaOptions(**options))
    return {path.name: read_table(path / "utt2spk") for path in (corpus.parent / name).iterdir()}


def test_prepare_voxlingua107_writes_subsets_with_disjoint_videos(corpus):
    add_video(corpus / "iw", "-ceb__07_x", 1)
    sets = prepare_subsets(corpus, "all")
    videos = {name: set(table.values()) for name, table in sets.items()}
    assert {name: len(video_ids) for name, video_ids in videos.items()} == {
        "train": 32,
        "dev": 4,
        "test": 4,
        "verified": 2,
    }
    assert len(set.union(*videos.values())) == 42
    assert sum(map(len, sets.values())) == 2 * (19 * 6 + 40 + 2)
    directory = read_data_directory(corpus.parent / "all/verified")
    key = "yt--iw__00_x__U__S1---0010.500-0019.500"
    assert (directory.utt2lang[key], directory.recordings[key].path) == ("iw", f"{corpus}/dev/iw/{key[3:]}.wav")


def test_prepare_voxlingua107_samples_nested_training_sets_and_fixed_held_out_sets(corpus):
    small, large = prepare_subsets(corpus, "small", hours=0.02), prepare_subsets(corpus, "large", hours=0.08)
    assert list(Counter(small["train"].values()).values()) == [1] * 16
    assert list(Counter(large["train"].values()).values()) == [2] * 32
    assert small["train"].keys() < large["train"].keys()
    assert (small["dev"], small["test"]) == (large["dev"], large["test"])
    assert prepare_subsets(corpus, "other", hours=0.02, seed=1)["train"] != small["train"]


def test_prepare_voxlingua107_accepts_train_subdirectory_and_warns_of_skipped_input(corpus, caplog):
    flat = prepare_subsets(corpus, "flat")
    (corpus / "train").mkdir()
    for code in ("iw", "ceb"):
        (corpus / code).rename(corpus / "train" / code)
    (corpus / "train/iw/notes.txt").touch()
    add_video(corpus / "train/gv", "single", 3)
    assert prepare_subsets(corpus, "nested") == flat
    assert "notes.txt" in caplog.text
    assert "gv is skipped" in caplog.text


def test_prepare_voxlingua107_rejects_unknown_language_and_wrong_directory(corpus):
    with pytest.raises(InputError, match="has no he; its languages are: ceb, iw"):
        prepare_subsets(corpus, "data", languages=("he", "ceb"))
    with pytest.raises(InputError, match="give the directory that contains CODE/"):
        prepare_subsets(corpus / "iw", "data")


def test_assign_branches_covers_all_voxlingua107_languages():
    branches = assign_branches(CODES.split(), None)
    assert len(branches) == 107
    assert (branches["iw"], branches["jw"]) == (branches["am"], branches["su"]) == ("semitic", "austronesian")
