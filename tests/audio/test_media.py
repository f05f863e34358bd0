"""Formats that only ffmpeg decodes, and audio from streams."""

import io
import os
import struct
import subprocess
import sys
import threading
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
import soundfile

from pylbv.audio import media, recording
from pylbv.audio.recording import Recording
from pylbv.audio.source import Segment, Source, UnusableAudioError
from pylbv.audio.streams import Stream
from pylbv.data.readers.utterances import read_channel

RATE = 16000
TONE = (8000 * np.sin(2 * np.pi * 440 * np.arange(3 * RATE) / RATE)).astype(np.int16)
KINDS = {  # the container, the codec, and the muxer's options
    "m4a": ("ipod", "aac", {}),
    "mov": ("mov", "aac", {}),
    "3gp": ("3gp", "aac", {}),
    "fragments.mp4": ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "900000"}),
    "webm": ("webm", "libopus", {}),
    "mkv": ("matroska", "flac", {}),
    "wma": ("asf", "wmav2", {}),
    "oga": ("ogg", "flac", {}),
    "caf": ("caf", "pcm_s16le", {}),
    "g722.wav": ("wav", "g722", {}),
}
KINDS_WITHOUT_LENGTH = {"aac": ("adts", "aac", {}), "mp2": ("mp2", "mp2", {}), "g722": ("g722", "g722", {})}


@cache
def encode_tone(kind):
    container, codec, options = (KINDS | KINDS_WITHOUT_LENGTH)[kind]
    with av.open(file := io.BytesIO(), "w", container, container_options=options) as output:
        add_tone(output, output.add_stream(codec, RATE, layout="mono"))
    return file.getvalue()


def add_tone(output, track, shift=0):
    track.codec_context.bit_rate = 32000
    frame = av.AudioFrame.from_ndarray(TONE[None], "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
    packets = [*track.encode(frame), *track.encode()]
    for packet in packets[len(packets) // 2 :] if shift else ():
        packet.pts = packet.dts = packet.pts + shift
    output.mux(packets)


def read_samples(source, segment=None, live=False):
    with Recording(source, live) as opened:
        return np.concatenate(list(read_channel(opened, RATE, segment)))


def write_source(directory, name, data):
    (directory / name).write_bytes(data)
    return Source(str(directory / name))


def assert_is_the_tone(samples):
    assert len(samples) == pytest.approx(len(TONE), abs=0.2 * RATE)
    middle = samples[RATE : 2 * RATE]
    assert np.abs(np.fft.rfft(middle)).argmax() == 440
    assert middle.std() == pytest.approx(TONE.std(), rel=0.1)


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def make_streamed_wav_header(size):
    return b"RIFF" + struct.pack("<I8sIHHIIHH4sI", size, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", size)


@pytest.mark.parametrize("kind", KINDS | KINDS_WITHOUT_LENGTH)
def test_read_channel_decodes_containers_from_files_and_pipes(tmp_path, kind):
    assert_is_the_tone(samples := read_samples(write_source(tmp_path, f"a.{kind}", encode_tone(kind))))
    for live in (False, True):
        np.testing.assert_array_equal(read_samples(Stream(Pipe(encode_tone(kind)), f"a.{kind}"), live=live), samples)


def test_read_channel_accepts_tags_that_are_not_utf_8(tmp_path):
    data = encode_tone("mkv").replace(b"Lavf", b"Caf\xe9")
    assert data != encode_tone("mkv")
    np.testing.assert_array_equal(read_samples(write_source(tmp_path, "a", data)), TONE)


def test_read_channel_ignores_a_wrong_suffix(tmp_path, capfd):
    assert_is_the_tone(read_samples(write_source(tmp_path, "memo.mp3", encode_tone("m4a"))))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("kind", KINDS)
def test_read_channel_rejects_a_truncated_container(tmp_path, kind):
    half = encode_tone(kind)[: len(encode_tone(kind)) // 2]
    for source in (write_source(tmp_path, "half", half), Stream(io.BytesIO(half), "half")):
        with pytest.raises(UnusableAudioError, match=r"half: .*truncated"):
            read_samples(source)


@pytest.mark.parametrize("has_audio", [True, False])
def test_read_channel_accepts_video_longer_than_its_audio(tmp_path, has_audio):
    with av.open(tmp_path / "a.mkv", "w") as output:
        video = output.add_stream("mpeg4", 1, width=16, height=16)
        if has_audio:
            add_tone(output, output.add_stream("flac", RATE, layout="mono"))
        for _ in range(9):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
    if has_audio:
        np.testing.assert_array_equal(read_samples(Source(str(tmp_path / "a.mkv"))), TONE)
    else:
        with pytest.raises(UnusableAudioError, match="no audio track"):
            read_samples(Source(str(tmp_path / "a.mkv")))


def test_read_frames_pads_a_shorter_track(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "_MAX_LAG_SECONDS", 1)
    tracks = [np.zeros(RATE // 2, np.int16), TONE]
    with av.open(tmp_path / "a.mkv", "w") as output:
        streams = [output.add_stream("flac", RATE, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            output.mux([*stream.encode(frame), *stream.encode()])
    with Recording(Source(str(tmp_path / "a.mkv"))) as opened:
        np.testing.assert_array_equal(np.concatenate(list(opened.read_frames())), np.column_stack([0 * TONE, TONE]))


@pytest.mark.parametrize(("magic", "frame", "rate"), [(b"#!AMR\n", 32, 8000), (b"#!AMR-WB\n", 59, 16000)])
def test_read_frames_decodes_amr(tmp_path, magic, frame, rate):
    """There is no encoder at hand, but any bits are a frame of 20 ms. The first byte says mode 7."""
    frames = np.random.default_rng(0).integers(0, 256, (50, frame), np.uint8)
    frames[:, 0] = 0x3C
    with Recording(write_source(tmp_path, "a", magic + frames.tobytes())) as opened:
        assert (opened.rate, opened.duration) == (rate, 1)
        assert next(opened.read_frames()).any()


def test_read_channel_decodes_opus_with_irregular_timestamps(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "BLOCK_SAMPLES", 1000)
    with av.open(tmp_path / "a.opus", "w") as output:
        add_tone(output, output.add_stream("libopus", RATE, layout="mono"), shift=-100)
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(tmp_path / "a.opus")
    assert_is_the_tone(read_samples(Source(str(tmp_path / "a.opus"))))


def test_read_channel_decodes_streamed_rf64_and_aiff(tmp_path):
    rf64 = b"RF64\xff\xff\xff\xffWAVEds64\x1c" + bytes(31) + make_streamed_wav_header(0xFFFFFFFF)[12:] + TONE.tobytes()
    soundfile.write(file := io.BytesIO(), TONE, RATE, format="aiff")
    aiff = bytearray(file.getvalue())
    offset = aiff.index(b"SSND") + 4
    aiff[4:8], aiff[offset : offset + 4] = b"\x7f\0\0\x50", b"\x7f\0\0\x08"  # as SoX writes to a pipe
    for data in (rf64, aiff):
        np.testing.assert_array_equal(read_samples(write_source(tmp_path, "a", data)), TONE)


@pytest.fixture
def open_calls(monkeypatch):
    """Return a list that gains an item each time a container is opened."""
    open_calls, start = [], media.MediaDecoder._open_part
    monkeypatch.setattr(media.MediaDecoder, "_open_part", lambda *arguments: open_calls.append(start(*arguments)))
    return open_calls


def test_read_channel_decodes_once_and_checks_segment_ranges(tmp_path, open_calls):
    with Recording(write_source(tmp_path, "a", encode_tone("mkv"))) as opened:
        for segment, expected in [(Segment("a", 0.5, 2), TONE[8000:32000]), (Segment("a", 1, 3.4), TONE[16000:])]:
            np.testing.assert_array_equal(np.concatenate(list(read_channel(opened, RATE, segment))), expected)
        for segment in (Segment("a", 2, 4), Segment("a", 5)):
            with pytest.raises(UnusableAudioError, match="passes the end"):
                list(read_channel(opened, RATE, segment))
    assert len(open_calls) == 1


def test_read_channel_returns_segments_before_a_truncation_and_decodes_once(tmp_path, open_calls):
    with Recording(write_source(tmp_path, "a", encode_tone("mkv")[: len(encode_tone("mkv")) * 2 // 3])) as opened:
        np.testing.assert_array_equal(next(read_channel(opened, RATE, Segment("a", 0, 0.5))), TONE[:8000])
        for segment in (Segment("a", 1, 3), Segment("a", 2.5, 3)):
            with pytest.raises(UnusableAudioError, match="truncated"):
                list(read_channel(opened, RATE, segment))
    assert len(open_calls) == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile other.aac\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.aac\n#EXT-X-ENDLIST\n"),
    ],
)
def test_read_channel_does_not_follow_a_playlist(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_source(tmp_path, "other.aac", encode_tone("aac"))
    source = write_source(tmp_path, name, text.encode())
    with av.open(name) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    for each in (source, Stream(Pipe(text.encode()), name)):
        with pytest.raises(UnusableAudioError, match="playlists are not followed"):
            read_samples(each, live=True)


@pytest.mark.parametrize("size", [0, 100, 0x7FFFFFFF, 0xFFFFFFFF])
def test_read_frames_yields_live_audio_while_the_pipe_is_open(size):
    reading, writing = os.pipe()
    os.write(writing, make_streamed_wav_header(size) + TONE[:RATE].tobytes())
    timeout = threading.Timer(10, os.close, [writing])
    timeout.start()
    with os.fdopen(reading, "rb") as file, Recording(Stream(file, "pipe"), live=True) as opened:
        blocks = opened.read_frames()
        early = np.concatenate([next(blocks), next(blocks)])[:, 0]
        assert timeout.is_alive()
        timeout.cancel()
        os.close(writing)
    np.testing.assert_array_equal(early, TONE[: len(early)])


def test_read_channel_rereads_a_pipe_unless_it_was_live():
    kept, live = (Stream(Pipe(encode_tone("mkv")), "pipe") for _ in range(2))
    np.testing.assert_array_equal(read_samples(kept), read_samples(kept))
    read_samples(live, live=True)
    with pytest.raises(UnusableAudioError, match="read already"):
        read_samples(live)


def test_open_decoder_does_not_import_av_for_flac(tmp_path):
    soundfile.write(tmp_path / "a.flac", TONE, RATE)
    program = "import sys; from pylbv.audio.recording import *; Recording(Source(sys.argv[1])).rate; "
    program += "sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.flac"]).returncode == 0


@cache
def encode_chirp(container, codec):
    """Return 20 s of a tone that rises from 500 Hz by 100 Hz a second."""
    time = np.arange(20 * RATE) / RATE
    samples = (8000 * np.sin(2 * np.pi * (500 * time + 50 * time**2))).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
    with av.open(file := io.BytesIO(), "w", container) as output:
        track = output.add_stream(codec, RATE, {"compression_level": "0" if "opus" in codec else "9"}, layout="mono")
        track.codec_context.bit_rate = 32000
        output.mux([*track.encode(frame), *track.encode()])
    return file.getvalue()


@pytest.mark.parametrize("kind", ["mp3 mp3", "ogg libopus", "webm libopus", "mp4 aac", "adts aac", "mpegts mp2"])
def test_open_seekable_reads_compressed_segments_in_any_order(kind):
    with Recording(Stream(io.BytesIO(encode_chirp(*kind.split())), "chirp")) as opened:
        assert opened.open_seekable(min_seconds=21) is None
        seekable = opened.open_seekable(min_seconds=10)
        assert seekable.duration == pytest.approx(20, abs=0.2)
        for start in 0, 15, 3, 19:
            samples = np.concatenate(list(read_channel(seekable, RATE, Segment("chirp", start, start + 0.5))))
            frequency = np.abs(np.fft.rfft(samples, RATE)).argmax()
            assert frequency == pytest.approx(525 + 100 * start, abs=35)


def test_open_seekable_rejects_restarted_timestamps_and_truncation():
    with Recording(Stream(io.BytesIO(encode_chirp("ogg", "libopus") + encode_tone("oga")), "chained")) as opened:
        assert opened.open_seekable(min_seconds=1) is None
    for data in 2 * encode_chirp("mpegts", "mp2"), encode_chirp("webm", "libopus")[:40000]:
        with Recording(Stream(io.BytesIO(data), "chirp")) as opened, pytest.raises(UnusableAudioError):
            opened.open_seekable(min_seconds=1)
