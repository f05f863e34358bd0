from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.base.tables import read_table
from pylbv.data.corpora.commonvoice import prepare_common_voice
from pylbv.errors import InputError
from pylbv.recipe.train.sources import merge_sources, read_sources


@pytest.fixture
def download(tiny_corpus, tmp_path):
    """Write two locales whose ten speakers speak both, and one with a single speaker."""
    generator = np.random.default_rng(0)
    for locale, sound, speakers in [("de", "aa", 10), ("sv-SE", "bb", 10), ("vot", "ab", 1)]:
        clips = tmp_path / "cv corpus" / locale / "clips"
        clips.mkdir(parents=True)
        lines = ["client_id\tpath\tsentence"]
        for number in range(2 * speakers):
            soundfile.write(clips / f"{locale}_{number}.mp3", tiny_corpus.babble(sound, 1, generator), 8000)
            lines.append(f'client{number // 2}\t{locale}_{number}.mp3\t"An open quote')
        (clips.parent / "validated.tsv").write_text("\n".join(lines) + "\n")
    return tmp_path / "cv corpus"


def test_prepare_common_voice_makes_speaker_disjoint_sets(download, tmp_path, caplog):
    (download / "de/clips/de_0.mp3").unlink()
    prepare_common_voice(download, tmp_path / "data", [], max_clips=10)
    speakers = [set(read_table(tmp_path / "data" / name / "utt2spk").values()) for name in ("train", "dev", "test")]
    assert list(map(len, speakers)) == [6, 2, 2]
    assert len(set.union(*speakers)) == 10
    assert sorted(read_table(tmp_path / "data/test/utt2lang").values()) == ["de", "de", "sv-SE", "sv-SE"]
    assert "vot is left out" in caplog.text
    assert "de_0.mp3" in caplog.text


def test_prepare_common_voice_rejects_unknown_locale_and_invalid_row(download, tmp_path):
    with pytest.raises(InputError, match="its locales are: de, sv-SE, vot"):
        prepare_common_voice(download, tmp_path / "data", ["de", "fr"], 10)
    (download / "de/validated.tsv").write_text("client_id\tpath\nsomeone\techo |\n")
    with pytest.raises(InputError, match=r"validated\.tsv:2"):
        prepare_common_voice(download, tmp_path / "data", [], 10)


def test_recipe_forwards_options(download, run_program, tmp_path):
    options = ["--locales", "de sv-SE", "--stop-stage", 0, "--max-clips=15", "--exp", "my exp"]
    run_program("egs/commonvoice/run.sh", download, *options, cwd=tmp_path)
    assert (tmp_path / "my exp/data/targets").read_text() == "de\nsv-SE\n"
    assert sum(len(read_table(path)) for path in tmp_path.glob("my exp/corpus/*/wav.scp")) == 30


@pytest.fixture
def spontaneous(tmp_path):
    """Write two locales, each unpacked from its own archive, with five speakers of two clips."""
    for locale, name in {"gsw": "Alsatian", "el-CY": "Cypriot Greek"}.items():
        audios = tmp_path / "sps" / f"sps-corpus-1.0-2025-09-05-{locale}" / "audios"
        audios.mkdir(parents=True)
        lines = ["client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit"]
        for number in range(10):
            clip = f"spontaneous-speech-{locale}-{number}.mp3"
            (audios / clip).touch()
            lines.append(f'{locale}{number // 2}\t{number}\t{clip}\t9000\t"Why?\nAnd how?"\t"Well\t{name}\t')
        (audios.parent / f"ss-corpus-{locale}.tsv").write_text("\n".join(lines) + "\n")
        (audios.parent / f"ss-reported-audios-{locale}.tsv").write_text("client_id\taudio_id\taudio_file\treason\n")
    return tmp_path / "sps"


def test_prepare_common_voice_reads_spontaneous_and_scripted_speech(spontaneous, download, tmp_path):
    prepare_common_voice(spontaneous, tmp_path / "data", [], 10)
    assert sorted(read_table(tmp_path / "data/test/utt2lang").values()) == ["el-CY", "el-CY", "gsw", "gsw"]
    (download / "de").rename(spontaneous / "gsw")
    prepare_common_voice(spontaneous, tmp_path / "data", [], 100)
    files = [Path(file) for table in tmp_path.glob("data/*/wav.scp") for file in read_table(table).values()]
    assert Counter(file.parent.name for file in files if file.exists()) == {"audios": 20, "clips": 20}


@pytest.mark.parametrize("pattern", ["", "/*", "/*/ss-corpus-*.tsv"])
def test_read_sources_keeps_common_voice_speakers(spontaneous, pattern):
    tables = merge_sources(read_sources(list(spontaneous.parent.glob("sps" + pattern)), allow_pipes=False))
    languages, speakers = (Counter(tables[name].split()[1::2]) for name in ("utt2lang", "utt2spk"))
    assert languages == dict.fromkeys(["Alsatian", "Cypriot_Greek"] if "tsv" in pattern else ["gsw", "el-CY"], 10)
    assert list(speakers.values()) == [2] * 10


def test_read_sources_warns_of_skipped_directories(download, caplog):
    assert len(read_sources([download], allow_pipes=False)) == 3
    assert len(read_sources([download / "de"], allow_pipes=False)) == 1
    assert not caplog.text
    (download / "vot/clips").rename(download / "my welsh")
    (download / "de/ss-corpus-de.tsv").touch()  # without its audio
    assert [set(source.utt2lang.values()) for source in read_sources([download], allow_pipes=False)] == [
        {"de"},
        {"sv-SE"},
    ]
    assert "skipped: my welsh, vot;" in caplog.text
