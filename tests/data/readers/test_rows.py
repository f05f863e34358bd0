import gzip
import io
import json
import shutil
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from pylbv.audio.source import Source
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.manifests import read_manifest, read_manifest_rows
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.errors import InputError

CORPORA = Path(__file__).with_name("corpora")
GERMAN, FRENCH = ((CORPORA / f"{name}.flac").read_bytes() for name in ("de", "fr"))


def measure_tones(path, problems=None):
    """Return the frequency and the sample count of each utterance at `path`."""
    utterances = list_directory_utterances(read_data_directory(path, problems))
    signals = {name: np.concatenate(list(blocks)) for name, blocks in read_utterances(utterances, 8000)}
    return {name: (np.abs(np.fft.rfft(x, 8000)).argmax(), len(x)) for name, x in signals.items()}


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


@pytest.mark.parametrize(("name", "length"), [("cuts.jsonl.gz", 2400), ("table.parquet", 4000), ("shard.tar.gz", 4000)])
def test_read_data_directory_reads_files_of_other_tools(name, length):
    directory = read_data_directory(CORPORA / name)
    assert (directory.utt2lang, directory.speakers) == ({"de": "de", "fr": "fr"}, {"de": "de1", "fr": "fr1"})
    assert measure_tones(CORPORA / name) == {"de": (400, length), "fr": (1000, length)}
    assert all(Source.parse(str(source)) == source for source in directory.recordings.values())  # as train needs


def test_read_manifest_resolves_derived_lhotse_cuts():
    problems = []
    tones = measure_tones(CORPORA / "derived_cuts.jsonl.gz", problems)
    assert tones == {"padded": (400, 2400), "faster": (1000, 2400), "right": (1000, 4000)}
    assert ":4: the Lhotse cut mixes 2 tracks" in problems[-2] and ":5: the Lhotse source has the type" in problems[-1]


def test_read_manifest_does_not_run_lhotse_command(tmp_path):
    cut, other = map(json.loads, gzip.decompress((CORPORA / "cuts.jsonl.gz").read_bytes()).splitlines())
    cut["recording"]["sources"][0] |= {"type": "command", "source": f"touch {tmp_path}/ran"}
    (tmp_path / "cuts.jsonl").write_text(f"{json.dumps(cut)}\n{json.dumps(other)}\n")
    assert "runs and fetches nothing" in next(iter(read_manifest(tmp_path / "cuts.jsonl").values())).error


def test_read_data_directory_reads_directory_of_shards(tmp_path):
    shutil.copy(CORPORA / "table.parquet", tmp_path)
    write_tar(tmp_path / "z.tar", {f"{'long' * 40}/de.flac": FRENCH, "._de.flac": b"x"})
    assert measure_tones(tmp_path) == {"de": (400, 4000), "fr": (1000, 4000), "de-2": (1000, 4000)}


@pytest.mark.parametrize("name", ["m.csv.gz", "m.jsonl.gz", "data.list"])
def test_read_manifest_reads_gzip_and_wenet(tmp_path, name):
    text = b"wav,lang\na.wav,de\n" if "csv" in name else b'{"key": "k", "wav": "a.wav", "lang": "de"}\n'
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    assert read_manifest(tmp_path / name)["a"].language == "de"


def test_read_parquet_rows_handles_paths_samples_and_binary(tmp_path):
    samples = soundfile.read(CORPORA / "fr.flac")[0]
    columns = {
        "paths": [{"bytes": None, "path": str(CORPORA / "de.flac")}, {"bytes": FRENCH, "path": "fr.flac"}],
        "binary": [GERMAN, FRENCH],
        "samples": [{"array": x, "sampling_rate": 8000} for x in (soundfile.read(CORPORA / "de.flac")[0], samples)],
    }
    for name, cells in columns.items():
        pq.write_table(pa.table({"audio": cells}), tmp_path / f"{name}.parquet")
        assert sorted(measure_tones(tmp_path / f"{name}.parquet").values()) == [(400, 4000), (1000, 4000)]


def test_read_tar_rows_reports_every_unusable_sample(tmp_path):
    members = {"a.left.flac": GERMAN, "a.right.flac": FRENCH, "b.txt": b"no audio", "c.flac": GERMAN, "c.json": b"{"}
    rows = list(read_manifest_rows(write_tar(tmp_path / "s.tar", members)))
    assert [row.values[1] for row in rows] == ["a.left.flac", "a.right.flac", "b", "c"]
    assert [row.error[:20] for row in rows] == ["", "", "the sample 'b' has n", "c.json is not a JSON"]


def test_read_tar_rows_reports_truncation_at_any_offset(tmp_path):
    path = write_tar(tmp_path / "s.tar", {f"{name}.flac": bytes(700) for name in "abc"})
    data = path.read_bytes()
    for size in range(0, 3 * 1536 + 1, 256):
        path.write_bytes(data[:size])
        *complete, last = read_manifest_rows(path)
        assert "damaged" in last.error and len(complete) == (size + 1024) // 1536  # a row for each complete header


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "table.parquet", "shard.tar.gz"])
def test_read_data_directory_reports_truncated_file(tmp_path, name):
    (tmp_path / name).write_bytes((CORPORA / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{name}.* damaged"):
        read_data_directory(tmp_path / name)


def test_read_manifest_names_parquet_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        read_manifest(CORPORA / "table.parquet")


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_read_manifest_rows_does_not_retain_lines(tmp_path, name):
    line = json.dumps({"path": "a" * 2000}) if name == "m.jsonl" else "path," + "a" * 2000
    (tmp_path / name).write_text(f"{line}\n" * 2000)
    tracemalloc.start()
    row_count = sum(1 for _ in read_manifest_rows(tmp_path / name))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row_count >= 1999 and peak_bytes < 2_000_000  # half of the file
