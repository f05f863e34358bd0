import io
import subprocess
import sys
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from pylbv.audio.raw import ENCODINGS, RawDecoder, RawFormat
from pylbv.audio.recording import Recording
from pylbv.audio.samples import to_frame_matrix
from pylbv.audio.source import Segment, Source, UnusableAudioError
from pylbv.audio.streams import Stream
from pylbv.data.readers.utterances import Utterance
from pylbv.errors import InputError

# The first bytes are those of an MP3 frame's sync word, in 16-bit PCM and in mu-law.
SAMPLES = np.append([-1] * 8, 8000 * np.sin(np.arange(15992) / 5)).astype(np.int16)


def encode_samples(subtype="PCM_16", container="RAW"):
    soundfile.write(file := io.BytesIO(), SAMPLES, 8000, subtype, format=container)
    return file.getvalue()


def read_frames(audio, raw_format=None, live=False, segment=None):
    utterance = Utterance("name", audio).with_raw_format(raw_format and RawFormat.parse(raw_format))
    with Recording(utterance.audio, live) as recording:
        return recording.rate, np.concatenate(list(recording.read_frames(segment)))


def write_source(path, data):
    path.write_bytes(data)
    return Source(str(path))


@pytest.mark.parametrize("text", ["", "s16le", "mp3:8000", "s16le:8", "s16le:8000:0", "gsm:8000:2", "u8:8000:1:1"])
def test_parse_rejects_invalid_text(text):
    with pytest.raises(InputError, match="expected ENCODING:RATE"):
        RawFormat.parse(text)


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate"),
    [
        ("ulaw", "ULAW", 8000),
        ("UL", "ULAW", 8000),
        ("alaw", "ALAW", 8000),
        ("sln", "PCM_16", 8000),
        ("sln16", "PCM_16", 16000),
        ("gsm", "GSM610", 8000),
        ("vox", "VOX_ADPCM", 8000),
    ],
)
def test_read_frames_decodes_by_suffix_as_libsndfile_does(tmp_path, suffix, subtype, rate):
    data = encode_samples(subtype)
    with soundfile.SoundFile(io.BytesIO(data), "r", rate, 1, subtype, format="RAW") as file:
        expected = file.read(len(SAMPLES), "int16", always_2d=True)
    actual_rate, frames = read_frames(write_source(tmp_path / f"call.{suffix}", data))
    assert actual_rate == rate
    np.testing.assert_allclose(frames, expected, atol=0 if suffix != "vox" else 500)


def test_with_raw_format_applies_to_files_commands_bytes_and_pipes(tmp_path):
    data, expected = encode_samples(), SAMPLES.reshape(-1, 2)
    source = write_source(tmp_path / "call.ulaw", data)
    pipes = [Stream(SimpleNamespace(read=io.BytesIO(data).read), "pipe") for _ in range(2)]
    for audio in source, Source(command=f"cat '{source}'"), Stream(io.BytesIO(data), "bytes"), *pipes:
        np.testing.assert_array_equal(read_frames(audio, "s16le:4000:2", live=audio is pipes[0])[1], expected)
    np.testing.assert_array_equal(read_frames(source, "s16le:4000:2", segment=Segment("call", 1))[1], expected[4000:])


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
def test_with_raw_format_leaves_a_file_with_a_header_to_it(tmp_path, container):
    data = encode_samples(None, container)
    _, expected = read_frames(Stream(io.BytesIO(data), "bytes"))
    for name, raw_format in ("call.ulaw", None), ("call.raw", None), ("call", "s16le:16000"):
        np.testing.assert_array_equal(read_frames(write_source(tmp_path / name, data), raw_format)[1], expected)


@pytest.mark.parametrize("name", ["call.pcm", "call.raw", "call.wav"])
@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_read_frames_names_the_option_when_there_is_no_header(tmp_path, name, subtype):
    with pytest.raises(UnusableAudioError, match="--raw-format"):
        read_frames(write_source(tmp_path / name, encode_samples(subtype)))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_is_independent_of_chunk_boundaries(encoding):
    random = np.random.default_rng(0)
    data = random.integers(0, 64, 2640, np.uint8).tobytes() if encoding != "gsm" else encode_samples("GSM610")
    raw_format = RawFormat(encoding, 8000, 3 if ENCODINGS[encoding][2] == 1 else 1)
    with av.open(io.BytesIO(data), "r", {"vox": "u8"}.get(encoding, encoding)) as container:
        sample_count = sum(frame.samples for frame in container.decode()) * (2 if encoding == "vox" else 1)
    whole, decoder = RawDecoder(raw_format).decode(data), RawDecoder(raw_format)
    chunks = np.split(np.frombuffer(data, np.uint8), np.sort(random.integers(len(data), size=20)))
    assert whole.shape == (sample_count // raw_format.channels, raw_format.channels)
    np.testing.assert_array_equal(np.concatenate([decoder.decode(chunk.data) for chunk in chunks]), whole)


@pytest.mark.parametrize("buffer_type", [bytes, bytearray, memoryview])
def test_to_frame_matrix_rejects_bytes(buffer_type):
    with pytest.raises(UnusableAudioError, match="raw_format"):
        to_frame_matrix(buffer_type(b"abcd"))


def test_import_of_raw_loads_no_heavy_library():
    program = "import sys, pylbv.audio.raw; sys.exit(bool({'av', 'numpy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
