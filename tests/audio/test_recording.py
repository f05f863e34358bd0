import io
import os
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

from pylbv.audio import containers, recording, streams
from pylbv.audio.recording import Recording
from pylbv.audio.source import Segment, Source, UnusableAudioError
from pylbv.data.readers.utterances import read_channel

RATE = 8000
FORMATS = {
    "wav": {},
    "aiff": {},
    "au": {},
    "w64": {},
    "rf64": {},
    "nist": {"subtype": "ULAW"},
    "flac": {},
    "mp3": {},
    "ogg": {},
    "opus": {"format": "OGG", "subtype": "OPUS"},
}


def make_noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, int(seconds * RATE))


def encode_samples(samples, kind="wav", rate=RATE, **settings):
    soundfile.write(file := io.BytesIO(), samples, rate, **({"format": kind} | FORMATS[kind] | settings))
    return file.getvalue()


def read_samples(source, rate=RATE):
    with Recording(source) as opened:
        return np.concatenate([np.zeros(0, np.float32), *read_channel(opened, rate)])


@pytest.fixture
def write_source(tmp_path):
    def write_file(data, name="audio"):
        (tmp_path / name).write_bytes(data)
        return Source(str(tmp_path / name))

    return write_file


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(recording, "BLOCK_SAMPLES", 1000)
    monkeypatch.setattr(containers, "_MONO_READ_FRAMES", 2 * RATE)


@pytest.mark.parametrize("kind", FORMATS)
def test_read_channel_returns_slices_of_one_decoding_in_any_order(write_source, small_blocks, kind):
    source = write_source(encode_samples(np.column_stack([make_noise(3), make_noise(3, seed=1)]), kind))
    whole, rate = soundfile.read(source.path, dtype="float32")
    if kind in ("mp3", "opus"):  # decoders of these are not bit-exact
        with av.open(source.path) as container:
            whole, rate = (
                np.hstack([x.to_ndarray() for x in container.decode()]).T,
                container.streams[0].codec_context.rate,
            )
    assert len(whole) == 3 * rate
    np.testing.assert_allclose(read_samples(source, rate), whole[:, 0] * 32768, atol=0.01)
    with Recording(source) as opened:
        assert opened.duration == 3
        for start, end, channel in [(0.5, 0.75, 0), (0.625, 2, 1), (2.5, 3, 0), (0.125, 1, 1)]:
            samples = np.concatenate(list(read_channel(opened, rate, Segment("r", start, end, channel))))
            np.testing.assert_allclose(samples, whole[int(start * rate) : int(end * rate), channel] * 32768, atol=0.01)


def test_read_channel_matches_resampling_at_once(write_source, small_blocks):
    source = write_source(encode_samples(make_noise(2), rate=22050))
    expected = soxr.resample(soundfile.read(source.path)[0] * 32768, 22050, RATE)
    np.testing.assert_allclose(read_samples(source), expected, atol=0.1)


@pytest.mark.parametrize("piped", [False, True])
def test_read_channel_uses_constant_memory(write_source, small_blocks, monkeypatch, piped):
    monkeypatch.setattr(streams, "_MAX_MEMORY_BYTES", 1000)
    source = write_source(encode_samples(make_noise(400)))
    tracemalloc.start()
    with Recording(Source(command=f"cat '{source}'") if piped else source) as opened:
        count = sum(map(len, read_channel(opened, 4000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 * 4000
    assert peak < 400 * RATE * 2 / 5


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind != "nist"])
def test_read_channel_rejects_a_truncated_file(write_source, kind, capfd):
    data = encode_samples(make_noise(4), kind)
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_samples(write_source(data[: len(data) * 3 // 4]))
    assert not capfd.readouterr().err


def test_read_channel_rejects_a_wav_that_is_truncated_after_a_long_header(write_source):
    start, marker, rest = encode_samples(make_noise(1)).partition(b"data")
    padding = b"JUNK" + streams.HEAD_BYTES.to_bytes(4, "little") + bytes(streams.HEAD_BYTES)
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_samples(write_source(start + padding + marker + rest[:4]))


@pytest.mark.parametrize("kind", ["wav", "mp3", "opus"])
def test_read_channel_warns_of_a_truncated_pipe(write_source, caplog, kind):
    data = encode_samples(make_noise(4), kind)
    whole, part = (
        read_samples(write_source(data)),
        read_samples(Source(command=f"cat '{write_source(data[: len(data) * 3 // 4])}'")),
    )
    assert len(whole) / 3 < len(part) < len(whole)
    assert "truncated" in caplog.text


def test_read_channel_warns_of_an_excessive_sphere_count(write_source, caplog):
    data = encode_samples(make_noise(1), "nist")
    wrong = data.replace(b"sample_count -i 8000", b"sample_count -i 9000")
    np.testing.assert_array_equal(read_samples(write_source(wrong, "wrong")), read_samples(write_source(data)))
    assert "wrong: may be truncated, with 8000 of its header's 9000 samples" in caplog.text


@pytest.mark.parametrize(("subtype", "kind"), [("FLOAT", np.float32), ("PCM_32", np.int32)])
def test_read_channel_detects_16_bit_values_in_a_wider_type(write_source, small_blocks, subtype, kind):
    values = np.append(np.zeros(2000), np.round(make_noise(1) * 32768))
    np.testing.assert_array_equal(
        read_samples(write_source(encode_samples(values.astype(kind), subtype=subtype))), values
    )


def test_read_channel_rejects_a_flac_header_that_declares_days(write_source):
    data = bytearray(encode_samples(make_noise(1), "flac"))
    data[21:26] = (int.from_bytes(data[21:26]) | (1 << 35)).to_bytes(5)
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_samples(write_source(data))


@pytest.mark.parametrize("ending", [b"", b"TAG" + bytes(125), b"\xff\xe3\x88\xc4 half a frame"])
def test_read_channel_decodes_all_of_an_mp3_without_a_length_tag(write_source, ending):
    loud_then_quiet = np.concatenate([make_noise(1), np.zeros(9 * RATE)])
    data = encode_samples(loud_then_quiet, "mp3")
    assert b"Xing" in data
    id3 = b"ID3\3\0\0\0\0\x40\0" + bytes(8192)
    assert len(read_samples(write_source(id3 + data.replace(b"Xing", bytes(4)) + ending))) == pytest.approx(
        10 * RATE, rel=0.03
    )


def test_read_channel_prints_nothing_for_an_mp3_without_a_length_tag(write_source, capfd):
    read_samples(write_source(encode_samples(make_noise(1), "mp3").replace(b"Xing", bytes(4))))
    assert not capfd.readouterr().err


def test_read_channel_decodes_concatenated_mp3_and_ogg(write_source):
    assert len(read_samples(write_source(encode_samples(make_noise(4), "mp3") * 2))) == pytest.approx(8 * RATE, rel=0.1)
    chained = encode_samples(make_noise(2), "ogg") + encode_samples(make_noise(1), "ogg")
    assert len(read_samples(write_source(chained))) == pytest.approx(3 * RATE, rel=0.05)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize("kind", ["flac", "aiff", "w64"])
def test_read_channel_accepts_ffmpeg_pipe_headers(write_source, caplog, kind):
    source = write_source(encode_samples(make_noise(1)))
    command = ["ffmpeg", "-v", "error", "-i", source.path, "-f", kind, "-"]
    streamed = write_source(subprocess.run(command, capture_output=True, check=True).stdout, "streamed")
    np.testing.assert_array_equal(read_samples(streamed), read_samples(source))


def test_open_decoder_leaves_no_file_open(write_source):
    sources = [write_source(encode_samples(make_noise(1), kind), kind) for kind in FORMATS]
    unknown, open_count = write_source(bytes(1000)), len(list(Path("/dev/fd").iterdir()))
    for source in sources:
        read_samples(source)
    with pytest.raises(UnusableAudioError):
        read_samples(unknown)
    assert len(list(Path("/dev/fd").iterdir())) <= open_count


def test_open_view_rejects_a_truncated_archive(write_source):
    path = write_source(b"u1 " + encode_samples(make_noise(1))[:-10]).path
    for offset, reason in [(3, "archive is truncated"), (4, "no WAV data starts"), (10**9, "no bytes")]:
        with pytest.raises(UnusableAudioError, match=reason):
            read_samples(Source(path, offset))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_read_channel_rejects_non_finite_samples(write_source, value):
    with pytest.raises(UnusableAudioError, match="NaN, infinite"):
        read_samples(write_source(encode_samples(np.append(make_noise(1), value), subtype="FLOAT")))


def test_read_channel_names_an_unusable_file(write_source, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for source, reason in [
        (write_source(encode_samples(make_noise(1), rate=1), "slow.wav"), "slow.wav: its sample rate is 1 Hz"),
        (write_source(bytes(1000), "samples.raw"), "samples.raw: it has no header; .* --raw-format"),
        (Source(str(tmp_path / "fifo")), "fifo: not a regular file"),
        (Source("absent.wav"), "absent.wav: No such file"),
    ]:
        with pytest.raises(UnusableAudioError, match=reason):
            read_samples(source)


@pytest.mark.parametrize("kind", FORMATS)
def test_read_channel_returns_finite_samples_or_rejects_a_damaged_file(write_source, kind):
    random, data, rejected_count = np.random.default_rng(0), encode_samples(make_noise(0.5), kind), 0
    for _ in range(50):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(random.choice([48, 200, len(data)]), size=3)] = random.choice([0, 1, 127, 255], 3)
        try:
            assert np.isfinite(
                read_samples(write_source(damaged[: random.choice([None, None, random.integers(300)])]))
            ).all()
        except UnusableAudioError:
            rejected_count += 1
    assert rejected_count
