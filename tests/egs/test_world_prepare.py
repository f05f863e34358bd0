import pytest

from egs.world.prepare import PrepareWorld, list_source_clips
from pylbv.base.tables import read_table
from pylbv.errors import InputError


def create_empty_file(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()


@pytest.fixture
def downloads(tmp_path):
    for locale, count in {"zh-CN": 6, "zh-TW": 6, "zh-HK": 30, "sv-SE": 4, "vot": 3}.items():
        for number in range(count):
            create_empty_file(tmp_path / "cv" / locale / "clips" / f"{locale}_{number}.mp3")
        lines = "".join(f"{locale}{number // 2}\t{locale}_{number}.mp3\n" for number in range(count))
        (tmp_path / "cv" / locale / "validated.tsv").write_text(f"client_id\tpath\n{lines}")
    for number in range(25):
        create_empty_file(
            tmp_path / "fleurs/data/sv_se/audio" / ("train" if number % 2 else "dev") / f"{number // 2}.wav"
        )
        create_empty_file(tmp_path / "fleurs" / f"cmn_hans_cn_{number:05}.ogg")
        create_empty_file(tmp_path / "fleurs/data/es_419/audio/test" / f"{number}.wav")
    return tmp_path / "cv", tmp_path / "fleurs"


def prepare_corpora(common_voice, fleurs, directory):
    PrepareWorld(common_voice=common_voice, fleurs=fleurs, out_dir=directory, max_clips=20).run()


def test_prepare_world_merges_locales_into_languages(downloads, tmp_path, caplog):
    prepare_corpora(*downloads, tmp_path)
    expected = {"commonvoice": {"cmn": 12, "yue": 20, "swe": 4}, "fleurs": {"cmn": 20, "swe": 20, "spa": 20}}
    for corpus, counts in expected.items():
        labels = list(read_table(tmp_path / "train" / corpus / "utt2lang").values())
        assert {name: labels.count(name) for name in labels} == counts
        assert len(set(read_table(tmp_path / "train" / corpus / "wav.scp").values())) == len(labels)
    assert "vot: skipped" in caplog.text


def test_prepare_world_warns_of_a_corpus_from_an_earlier_run(downloads, tmp_path, caplog):
    (tmp_path / "data/train/calls").mkdir(parents=True)
    prepare_corpora(*downloads, tmp_path / "data")
    assert caplog.text.count("is not from these corpora") == 1
    assert "train/calls is not from" in caplog.text


def test_prepare_world_rejects_swapped_directories(downloads, tmp_path):
    common_voice, fleurs = downloads
    with pytest.raises(InputError, match=r"contains LOCALE/validated\.tsv"):
        prepare_corpora(fleurs, common_voice, tmp_path)
    with pytest.raises(InputError, match="no audio under a FLEURS locale"):
        prepare_corpora(common_voice, common_voice, tmp_path)


def test_list_source_clips_names_a_missing_corpus(tmp_path):
    with pytest.raises(InputError, match="Accent_Classification/Data/clips does not exist"):
        list(list_source_clips(tmp_path))
