"""Write this directory's tiny corpora of tones, each with its own tool.

usage: pip install lhotse datasets webdataset; python tests/data/readers/corpora/make.py

The committed files are from lhotse 2.0.1, datasets 5.3.0 and webdataset 1.0.2.
"""

import os
from pathlib import Path

import datasets
import lhotse
import numpy as np
import soundfile
import webdataset

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    tones = {"de": 400, "fr": 1000}  # Hz
    signals = {name: 0.5 * np.sin(2 * np.pi * hertz * np.arange(4000) / 8000) for name, hertz in tones.items()}
    for name, signal in (signals | {"stereo": np.column_stack(list(signals.values()))}).items():
        soundfile.write(f"{name}.flac", signal, 8000)
    files = {name: Path(f"{name}.flac").read_bytes() for name in tones}

    recordings = lhotse.RecordingSet.from_recordings(lhotse.Recording.from_file(f"{name}.flac") for name in tones)
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(name, name, 0.1, 0.3, language=name, speaker=f"{name}1") for name in tones
    )
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions().to_eager()
    cuts.to_file("cuts.jsonl.gz")
    first, second = cuts
    derived = {
        "padded": first.pad(1.0),
        "faster": second.perturb_speed(2.0),
        "right": lhotse.Recording.from_file("stereo.flac").to_cut().to_mono()[1],
        "mixed": first.mix(second),
        "memory": first.move_to_memory().drop_in_memory_data(),
    }
    lhotse.CutSet.from_cuts(cut.with_id(name) for name, cut in derived.items()).to_file("derived_cuts.jsonl.gz")

    audio = [{"bytes": data, "path": f"{name}.flac"} for name, data in files.items()]
    table = datasets.Dataset.from_dict({"audio": audio, "language": list(tones), "speaker": ["de1", "fr1"]})
    table = table.add_column("end_time", [70.0, 80.0]).class_encode_column("language")
    table.cast_column("audio", datasets.Audio(decode=False)).to_parquet("table.parquet", batch_size=1)

    with webdataset.TarWriter("shard.tar.gz", mtime=0) as writer:
        for name, data in files.items():
            metadata = {"language": name, "speaker": f"{name}1", "start": 60, "wav": "elsewhere.wav"}
            writer.write({"__key__": f"clips/{name}", "flac": data, "json": metadata, "txt": "=1+1"})
