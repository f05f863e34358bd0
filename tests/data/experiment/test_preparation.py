import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from pylbv.base.tables import read_table
from pylbv.data.experiment import probing
from pylbv.data.experiment.options import DataOptions, name_sets
from pylbv.data.readers.directory import read_data_directory
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter


@pytest.fixture
def prepare(call):
    """Return a function that runs stage 0 into `out`, and verifies and returns the files that it lists as changed."""

    def get_file_versions():
        return {
            str(path.relative_to("out")): (path.stat().st_ino, path.stat().st_mtime_ns)
            for path in Path("out").rglob("[!.]*")
            if path.is_file()
        }

    def run(*flags):
        before = get_file_versions()
        Path("changes").unlink(missing_ok=True)
        call("steps/prepare_data.py", "--train", "train", "--changes", "changes", *flags, "out")
        listed = {
            str(Path(line.partition("\t")[0]).relative_to(Path.cwd() / "out"))
            for line in Path("changes").read_text().splitlines()
        }
        assert {name for name, _ in before.items() ^ get_file_versions().items()} == (
            set() if "--dry-run" in flags else listed
        )
        return listed

    return run


def read_output_table(name):
    return read_table(Path("out") / name)


def replace_in_file(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_name_sets_gives_distinct_names():
    paths = tuple(map(Path, ["a/test", "b/test", "c/eval", "a/../a/test", "/x/y_z/w", "/x_y/z/w", "/q/z/w"]))
    names = name_sets(DataOptions(train=Path("t"), dev=paths[:2], background=paths[:1], test=paths))
    assert list(names)[:7] == [
        "train",
        "background1",
        "dev1",
        "dev2",
        "test_sets/a_test",
        "test_sets/b_test",
        "test_sets/eval",
    ]
    assert len(names) == 10


def test_prepare_data_writes_tables_and_prints_summary(make_set, prepare, capsys):
    make_set("train", "czech slovak", seconds=120)
    make_set("dev", "czech")
    make_set("extra", "polish klingon")
    make_set("test", "slovak")
    prepare("--dev", "dev", "--background", "extra", "--test", "test", "--need-branches", "--piece-seconds=0")
    assert read_output_table("train/audio/wav.scp")["train-czech-0"] == str(Path.cwd() / "train/train-czech-0.wav")
    assert sorted(path.name for path in Path("out/train/audio").iterdir()) == ["stamps", "wav.scp"]
    assert set(read_output_table("train/utt2dur").values()) == {"120.000"}
    originals = {
        name: [key for key in read_output_table(f"train_all/utt2{name}") if "#" not in key]
        for name in ("lang", "spk", "branch")
    }
    assert [len(keys) for keys in originals.values()] == [12, 12, 9]
    assert list(read_output_table("lang2branch")) == ["czech", "polish", "slovak"]
    assert {key[:-2] for key in read_output_table("backend_train/utt2target")} == {"dev-czech", "train-slovak"}
    assert Path("out/targets").read_text() == "czech\nslovak\n"
    assert ["czech", "3", "0.10", "3"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_prepare_data_rewrites_only_files_affected_by_a_change(make_set, prepare):
    make_set("train", "en de")
    make_set("test", "en de")
    planned = prepare("--test", "test", "--dry-run")
    assert not Path("out").exists()
    assert prepare("--test", "test") == planned
    assert prepare("--test", "test") == set()
    Path("train/wav.scp").write_text("".join(reversed(Path("train/wav.scp").read_text().splitlines(True))))
    assert prepare("--test", "test") == set()
    replace_in_file("test/utt2lang", "0 de", "0 fr")
    assert prepare("--test", "test") == {"test_sets/test/utt2lang", "test_sets/test/utt2target"}
    replace_in_file("train/utt2lang", "0 de", "0 en")
    assert not any("audio" in name for name in prepare("--test", "test"))
    os.utime("train/train-en-0.wav", (1, 1))
    assert prepare("--test", "test") == {"train/audio/stamps", "train/headers.json", "sketches.json"}
    assert all(name.startswith(("test_sets/", "sketches")) for name in prepare())
    assert not Path("out/test").exists()


def test_prepare_data_reads_header_of_repeated_file_once(make_set, prepare, monkeypatch):
    make_set("train", "en de")
    replace_in_file("train/wav.scp", "-1.wav", "-0.wav")
    read_header = Mock(wraps=probing._read_header)
    monkeypatch.setattr(probing, "_read_header", read_header)
    prepare()
    assert (read_header.call_count, len(read_output_table("train/utt2dur"))) == (4, 6)


def test_prepare_data_imports_no_numpy_on_second_run(make_set, prepare, run_program):
    make_set("train", "en de")
    Path("train/train-en-0.wav").write_text("not audio")
    prepare()
    result = run_program("steps/prepare_data.py", "--train", "train", "out", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "pylbv.data.experiment.probing" in result.stderr and "numpy" not in result.stderr
    assert "train-en-0.wav: cannot be read as audio" in result.stderr


def test_prepare_data_tracks_files_of_pipes_without_running_them(make_set, prepare, caplog):
    make_set("train", "en de")
    Path("train/train-en-0.wav").rename("my file.wav")
    replace_in_file("train/wav.scp", "train/train-en-0.wav", "touch ran; cat 'my file.wav' 2> log |")
    replace_in_file("train/wav.scp", "train/train-en-1.wav", "exec cat train/train-en-1.wav |")
    replace_in_file("train/wav.scp", "train/train-de-0.wav", "absent-decoder x.sph |")
    Path("train/utt2dur").write_text("train-en-1 7.5\n")
    prepare()
    assert "1 of 6" in caplog.text and "absent-decoder: not found" in caplog.text
    assert not Path("ran").exists() and "train-en-0" not in read_output_table("train/utt2dur")
    assert read_output_table("train/utt2dur")["train-en-1"] == "7.500"
    Path("log").touch()
    assert prepare() == set()
    os.utime("my file.wav", (1, 1))
    assert prepare() == {"train/audio/stamps"}


@pytest.mark.parametrize("pipe", ["cd a && cat x.wav", "sh -c 'cd a; cat x.wav'", "cat a/*.wav", "env -C a cat x.wav"])
def test_prepare_data_tracks_pipe_file_in_any_shell_syntax(pipe, make_set, prepare, caplog):
    make_set("train", "en de")
    Path("a").mkdir()
    Path("train/train-en-0.wav").rename("a/x.wav")
    replace_in_file("train/wav.scp", "train/train-en-0.wav", f"{pipe} |")
    prepare()
    os.utime("a/x.wav", (1, 1))
    assert "train/audio/stamps" in prepare() and "cannot see" not in caplog.text


def test_prepare_data_warns_of_pipe_that_names_no_file(make_set, prepare, caplog):
    make_set("train", "en de")
    replace_in_file("train/wav.scp", "train/train-en-0.wav", "cat $(printenv CLIP) |")
    prepare()
    assert "cannot see which files 1 pipes read" in caplog.text


def test_prepare_data_reports_all_problems_in_one_error(make_set, prepare):
    make_set("train", "en de", seconds=0.5)
    make_set("test", "EN")
    replace_in_file("train/utt2lang", "train-de-0 de\n", "")
    replace_in_file("train/utt2spk", "train-de-1-speaker", "two words")
    replace_in_file("train/wav.scp", "train/train-en", "gone/train-en")
    Path("test/segments").write_text("test-EN-0 test-EN-0 0 1\nb nowhere 0 1\nc test-EN-0 1 0.5\n")
    Path("map").write_text("en germanic\n")
    with pytest.raises(InputError) as raised:
        prepare("--test", "test absent", "--branch-map", "map", "--need-branches", "--target-map", "none")
    for expected in [
        "no label for train-de-0 (train/wav.scp:4)",
        "train/utt2spk:5: 'train-de-1' has 'two words'",
        "3 of 6 utterances cannot be read",
        "train-en-2 (train/wav.scp:3)",
        "test/segments:2: 'b'",
        "test/segments:3: 'c'",
        "test/utt2lang:1: 'EN' is spelled 'en'",
        "absent: No such file",
        "none: No such file",
        "map: no branch for de",
        "fewer than 2 readable utterances of en",
        "1.5 s of audio",
    ]:
        assert expected in str(raised.value)
    assert not Path("out").exists()


def test_prepare_data_counts_all_invalid_manifest_rows(make_set, prepare):
    make_set("train", "en de")
    Path("test.csv").write_text("path,start\n" + "a.wav,soon\n" * 50)
    with pytest.raises(InputError, match=r"(?s)^50 problems.*test.csv: 30 more problems$"):
        prepare("--test", "test.csv")


def test_prepare_data_rejects_a_single_language(make_set, prepare):
    make_set("train", "en.uk en.us")
    prepare()
    with pytest.raises(InputError, match="the only language is en;"):
        prepare("--merge-dialects")


def test_prepare_data_tolerates_bad_recordings_up_to_max_bad_share(make_set, prepare, caplog):
    make_set("train", "en de", count=5)
    Path("train/train-en-0.wav").unlink()
    prepare()
    assert "train-en-0.wav: No such file" in caplog.text
    assert "train-en-0" in read_output_table("train/audio/wav.scp")
    Path("train/train-de-0.wav").write_bytes(b"")
    with pytest.raises(InputError, match=r"2 of 10 .* --max-bad-share"):
        prepare()
    prepare("--max-bad-share", 0.2)


def test_validate_data_dir_checks_segments_against_headers(kaldi_case, call, tmp_path):
    kaldi_case("table_segments_past_end")
    with pytest.raises(InputError) as raised:
        call("utils/validate_data_dir.py", ".")
    reported_keys = {key for key in read_table(Path("segments")) if f"'{key}'" in str(raised.value)}
    assert reported_keys == {"r-after", "r-backwards", "r-over-large", "r-short", "r-unknown"}


@pytest.mark.parametrize(
    ("flags", "targets", "french_target"), [([], "de en fr oos", "fr"), (["--open-set"], "de en oos", "oos")]
)
def test_prepare_data_maps_languages_to_targets(make_set, prepare, flags, targets, french_target):
    make_set("train", "en.uk en.us de nl")
    make_set("dev", "en fr nl it")
    make_set("test", "en.uk fr")
    Path("map").write_text("\ufeffEN,en\r\n\r\nnl\t-  # an anchor\r\nit OOS\r\n")
    prepare("--dev", "dev", "--test", "test", "--target-map", "map", *flags)
    assert Path("out/targets").read_text().split() == targets.split()
    development = {key[:-2]: target for key, target in read_output_table("backend_train/utt2target").items()}
    assert development == {"dev-en": "en", "dev-fr": french_target, "dev-it": "oos", "train-de": "de"}
    assert set(read_output_table("test_sets/test/utt2target").values()) == {"en", french_target}
    assert set(read_output_table("train_all/utt2lang").values()) == {"en.uk", "en.us", "de", "nl"}


def test_prepare_data_requires_examples_for_open_set(make_set, prepare):
    make_set("train", "en de")
    make_set("extra", "fr it")
    with pytest.raises(InputError, match="no out-of-set speech"):
        prepare("--open-set", "--background", "extra")
    Path("map").write_text("fr oos\n")
    prepare("--open-set", "--background", "extra", "--target-map", "map")
    assert {key[:-2] for key in read_output_table("backend_train/utt2target")} == {"train-en", "train-de", "extra-fr"}


def test_prepare_data_prefixes_colliding_ids_except_in_test_sets(make_set, prepare, caplog):
    for name in ("train", "dev", "test"):
        make_set(name, "en de", stem="u")
    prepare("--dev", "dev", "--test", "test")
    assert read_data_directory(Path("out/dev1/audio")).utterances == list(read_output_table("backend_train/utt2target"))
    assert (
        read_output_table("backend_train/utt2spk")["dev1-u-en-0"]
        == read_output_table("test_sets/test/utt2spk")["u-en-0"]
        == "u-en-0-speaker"
    )
    assert "test shares speakers with train" in caplog.text and "shares recordings" not in caplog.text


def test_prepare_data_warns_of_training_recording_linked_into_test_set(make_set, prepare, caplog):
    make_set("train", "en de")
    Path("test/en").mkdir(parents=True)
    Path("test/en/x.wav").symlink_to(Path("train/train-en-0.wav").absolute())
    prepare("--test", "test")
    assert "test shares recordings with train (en-x)" in caplog.text


@pytest.mark.parametrize(
    ("files", "conditions"),
    [
        ({"3sec": "test-en-0\r\n", "30sec": "test-en-1\nother\n"}, ["3", "30"]),
        ({"5sec": "test-en-0\n", "120sec": "test-en-1\n"}, ["5", "120"]),
        ({"utt2condition": "test-en-0 3.0\ntest-en-1 10s\n"}, ["3", "10"]),
        ({"utt2dur": "test-en-0 30.00\ntest-en-1 3\n"}, ["30", "3"]),
        ({"utt2dur": "test-en-0 30\ntest-en-1 4.7\n"}, []),
    ],
)
def test_prepare_data_reads_duration_conditions(make_set, prepare, files, conditions):
    make_set("train", "en de")
    directory = make_set("test", "en", count=2)
    for name, text in files.items():
        (directory / name).write_text(text)
    prepare("--test", "test")
    assert list(read_output_table("test_sets/test/utt2condition").values()) == conditions


def test_prepare_data_accepts_features_instead_of_audio(make_set, prepare, caplog):
    def write_features(widths):
        with ArchiveWriter("ark,scp:f.ark,train/feats.scp") as writer:
            for key, width in zip(read_table(Path("train/utt2lang")), widths, strict=True):
                writer.write(key, np.zeros((300, width), np.float32))

    (make_set("train", "en de") / "wav.scp").unlink()
    write_features([7] * 6)
    with pytest.raises(InputError, match="--input-features raw"):
        prepare()
    os.truncate("f.ark", Path("f.ark").stat().st_size - 1)
    prepare("--input-features", "raw")
    assert "train-en-2 (train/feats.scp:6)" in caplog.text
    assert read_output_table("train/audio/feats.scp")["train-de-0"].startswith(str(Path.cwd() / "f.ark:"))
    assert list(read_output_table("train/utt2dur").values()) == ["3.000"] * 5
    write_features([7] * 5 + [13])
    with pytest.raises(InputError, match="7 columns, but train-en-2 has 13"):
        prepare("--input-features", "raw")


def test_prepare_data_never_overwrites_user_files(make_set, prepare, call):
    make_set("train", "czech slovak")
    shutil.copytree("train", "other/train")
    for out_dir, message in [
        ("train/exp", "would write into"),
        (".", "would write into"),
        ("other", "exists and is not"),
    ]:
        with pytest.raises(InputError, match=message):
            call("steps/prepare_data.py", "--train", "train", out_dir)
    prepare("--need-branches")
    edited = "# mine\nczech a\nslovak b\n"
    Path("out/lang2branch").write_text(edited)
    assert prepare("--need-branches", "--branch-map", "out/lang2branch") == {"train_all/utt2branch"}
    assert Path("out/lang2branch").read_text() == edited


def test_prepare_data_rejects_empty_target_map(make_set, prepare):
    make_set("train", "en de")
    Path("map").touch()
    with pytest.raises(InputError, match="map: the target map is empty"):
        prepare("--target-map", "map")


def test_prepare_data_preserves_feature_ranges(make_set, prepare):
    make_set("train", "en de")
    case = Path(__file__).parents[2] / "kaldi_cases/ark_ranges"
    shutil.copy(case / "feats.ark", ".")
    Path("test").mkdir()
    Path("test/feats.scp").write_text(f"rows {read_table(case / 'feats.scp')['rows']}\n")
    prepare("--test", "test", "--input-features", "raw")
    assert Archive("scp:out/test_sets/test/audio/feats.scp")["rows"].shape == (10, 7)
    assert read_output_table("test_sets/test/utt2dur") == {"rows": "0.100"}


def test_prepare_data_rejects_alias_of_training_language_in_open_set(make_set, prepare):
    make_set("train", "pol ces")
    make_set("dev", "polish ces")
    with pytest.raises(InputError, match="--dev has 'polish' where --train has 'pol'"):
        prepare("--dev", "dev", "--open-set")


def test_prepare_data_rejects_colliding_ids_for_external_systems(make_set, prepare):
    make_set("train", "en de")
    shutil.copytree("train", "dev")
    with pytest.raises(InputError, match="external systems need distinct ids"):
        prepare("--dev", "dev", "--need-own-ids")
