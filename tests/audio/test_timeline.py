"""Audio on the container's timeline: gaps, late starts, discontinuities, damage, tracks and concatenated files."""

import io
import shutil
import struct
import subprocess
import tracemalloc
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_closing

from pylbv.audio import recording as recording_module
from pylbv.audio.recording import Recording
from pylbv.audio.source import Segment, Source, Track, UnusableAudioError
from pylbv.audio.streams import Stream
from pylbv.base.installation import ROOT
from pylbv.data.readers.utterances import Samples, Utterance, read_channel, read_channels

RATE = 16000
ENCODER_OPTIONS = {"aac": {"aac_coder": "fast", "aac_pns": "0"}, "libopus": {"compression_level": "0"}}


def make_noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 3000, round(seconds * RATE)).astype(np.int16)


def encode_tracks(container, codec, tracks, video_seconds=0, languages=()):
    """Return a file whose `tracks` are lists of (start in seconds, samples), with one picture a second."""
    with av.open(file := io.BytesIO(), "w", container) as output:
        layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[track[0][1][0].size] for track in tracks]
        streams = [output.add_stream(codec, RATE, ENCODER_OPTIONS.get(codec), layout=layout) for layout in layouts]
        for stream, language in zip(streams, languages, strict=False):
            stream.metadata["language"] = language
        packets = []
        if video_seconds:
            video = output.add_stream("mpeg4", 1, width=16, height=16, gop_size=3)
            picture = np.zeros((16, 16, 3), np.uint8)
            for _ in range(video_seconds):
                packets += video.encode(av.VideoFrame.from_ndarray(picture))
            packets += video.encode()
        for stream, layout, track in zip(streams, layouts, tracks, strict=True):
            stream.codec_context.bit_rate, encoded = 32000, []
            samples = np.concatenate([chunk for _, chunk in track])
            for start in range(0, len(samples), 800):
                frame = av.AudioFrame.from_ndarray(samples[start : start + 800].reshape(1, -1), "s16", layout)
                frame.sample_rate, frame.pts, frame.time_base = RATE, start, Fraction(1, RATE)
                encoded += stream.encode(frame)
            offsets = np.cumsum([0, *(len(chunk) for _, chunk in track[:-1])])
            for packet in [*encoded, *stream.encode()]:
                index = max(np.searchsorted(offsets, packet.pts, "right") - 1, 0)
                packet.pts = packet.dts = packet.pts + round(track[index][0] * RATE) - int(offsets[index])
                packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return file.getvalue()


def open_bytes(data):
    return Recording(Stream(io.BytesIO(data), "file"))


def read_frames(data):
    with open_bytes(data) as recording:
        return np.concatenate(list(recording.read_frames()))


def read_samples(recording, segment=None):
    return np.concatenate(list(read_channel(recording, RATE, segment)))


def find_edges(samples):
    """Return the times at which sound starts and stops, to 20 ms."""
    powers = (samples[: len(samples) // 320 * 320].astype(float).reshape(-1, 320) ** 2).mean(axis=1)
    is_sound = np.pad(powers > 300**2, 5)
    is_sound = binary_closing(is_sound, np.ones(6))[5:-5]  # an encoder's padding is no gap
    return np.flatnonzero(np.diff(is_sound, prepend=False, append=False)) * 0.02


def make_random_file(container, codec, seed):
    """Return a file with two gaps, and with a late start if it has video; and the times of its sound's edges."""
    random, track = np.random.default_rng(seed), []
    has_video = seed % 2 and container != "webm"
    time = random.uniform(1, 12) if has_video else 0
    for index in range(3):
        track.append((time, make_noise(random.uniform(1.5, 2.5), seed + index)))
        time += len(track[-1][1]) / RATE + random.uniform(0.5, 5)
    edges = [start + offset for start, samples in track for offset in (0, len(samples) / RATE)]
    return encode_tracks(container, codec, [track], int(time) if has_video else 0), edges


FORMATS = ["matroska pcm_s16le", "matroska aac", "webm libopus", "mp4 aac", "mpegts mp2"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", FORMATS)
def test_open_seekable_matches_sequential_decoding_and_the_timestamps(kind, seed):
    data, expected_edges = make_random_file(*kind.split(), seed)
    with open_bytes(data) as recording:
        np.testing.assert_allclose(find_edges(read_samples(recording)), expected_edges, atol=0.15)
        whole, rate = np.concatenate(list(recording.read_frames()))[:, 0], recording.rate
        seekable, max_shift = recording.open_seekable(1), rate // 500  # Matroska rounds timestamps to a millisecond
        assert seekable.duration == recording.duration == pytest.approx(len(whole) / rate, abs=0.01)
        for start in np.random.default_rng(seed).integers(max_shift, len(whole) - 2 * rate, 8):
            frames = np.concatenate(list(seekable.read_frames(Segment("file", start / rate, start / rate + 1))))
            for offset in range(0, rate, rate // 10):
                since_onsets = (start + offset) / rate - np.array(expected_edges[2::2])
                if "pcm" not in kind and np.any((since_onsets > -0.1) & (since_onsets < 0.4)):
                    continue  # a lossy decoder's state there depends on the packets before the gap
                actual = frames[offset : offset + 100, 0]
                candidates = sliding_window_view(whole[start + offset - max_shift :][: 100 + 2 * max_shift], 100)
                assert np.abs(candidates - actual).mean(axis=1).min() < (0.01 if "pcm" in kind else 100)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize("kind", FORMATS)
def test_read_channel_agrees_with_ffmpeg_times(kind, tmp_path):
    (path := tmp_path / "file").write_bytes(make_random_file(*kind.split(), seed=3)[0])
    command = ["ffmpeg", "-v", "error", "-i", path, "-af", f"aresample={RATE}:async=1:first_pts=0", "-f", "s16le", "-"]
    command += ["-map", "0:v?", "-map", "0:a", "-c", "copy", "-f", "null", "/dev/null"]  # the picture sets the origin
    expected = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, "<i2")
    with Recording(Source(str(path))) as recording:
        np.testing.assert_allclose(find_edges(read_samples(recording)), find_edges(expected), atol=0.05)


def test_read_frames_fills_a_long_gap_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(recording_module, "BLOCK_SAMPLES", RATE)
    data = encode_tracks("matroska", "pcm_s16le", [[(0, make_noise(1)), (600, make_noise(1))]])
    tracemalloc.start()
    with open_bytes(data) as recording:
        frame_count = sum(map(len, recording.read_frames()))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not read_samples(recording.open_seekable(300), Segment("file", 300, 306)).any()
    assert frame_count == pytest.approx(601 * RATE, abs=20)
    assert peak_bytes < 4e6


@pytest.mark.parametrize(("kind", "jump"), [("matroska aac", 1e5), ("matroska aac", 1e8), ("mpegts mp2", 3600)])
def test_read_frames_ignores_an_implausible_timestamp_jump(kind, jump):
    data = encode_tracks(*kind.split(), [[(0, make_noise(2)), (jump, make_noise(2))]])
    with open_bytes(data) as recording:
        np.testing.assert_allclose(find_edges(read_samples(recording)), [0, 4], atol=0.2)
        assert recording.duration == pytest.approx(4, abs=0.2)
        with pytest.raises(UnusableAudioError, match="discontinuous"):
            recording.open_seekable(1)


@pytest.mark.parametrize("kind", ["mpegts mp2", "webm libopus"])
def test_read_frames_continues_where_timestamps_restart(kind):
    data = encode_tracks(*kind.split(), [[(0, make_noise(2)), (4, make_noise(2))]])
    with open_bytes(2 * data) as recording:
        np.testing.assert_allclose(find_edges(read_samples(recording)), [0, 2, 4, 8, 10, 12], atol=0.2)


def test_read_frames_places_a_late_track_at_its_time():
    early, late = make_noise(2), make_noise(2, seed=1)
    expected = np.zeros((32 * RATE, 2))
    expected[: 2 * RATE, 0], expected[30 * RATE :, 1] = early, late
    data = encode_tracks("matroska", "pcm_s16le", [[(0, early)], [(30, late)]])
    np.testing.assert_array_equal(read_frames(data), expected)


@pytest.mark.parametrize("kind", ["ipod aac", "matroska aac", "ogg libopus", "mpegts mp2", "mp3 mp3"])
def test_read_frames_reports_damage_in_order_and_by_seeking(kind):
    data = bytearray(encode_tracks(*kind.split(), [[(0, make_noise(20))]]))
    size = len(data) * 3 // 10
    data[size : 2 * size] = bytes(size)
    with pytest.raises(UnusableAudioError, match=r"damaged|truncated"):
        read_frames(data)
    with open_bytes(data) as recording, pytest.raises(UnusableAudioError, match=r"damaged|truncated"):
        seekable = recording.open_seekable(1)
        for start in 15, 9, 5:
            read_samples(seekable, Segment("file", start, start + 2))


def test_read_frames_warns_of_skipped_bytes_in_raw_aac(caplog):
    data = encode_tracks("adts", "aac", [[(0, make_noise(2))]])
    read_frames(data)
    assert not caplog.text
    read_frames(data + bytes(5000) + data)
    assert "may be damaged, as 5000 bytes are not audio" in caplog.text


def test_read_frames_rejects_zeroed_bytes_in_raw_aac():
    data = encode_tracks("adts", "aac", [[(0, make_noise(2))]])
    with pytest.raises(UnusableAudioError, match="20000 bytes are damaged"):
        read_frames(data + bytes(20000) + data)


@pytest.mark.parametrize("video_seconds", [0, 3])
def test_read_frames_rejects_a_truncated_avi(video_seconds):
    data = encode_tracks("avi", "pcm_s16le", [[(0, make_noise(3))]], video_seconds)
    np.testing.assert_array_equal(read_frames(data)[:, 0], make_noise(3))
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_frames(data[: len(data) * 6 // 10])


@pytest.mark.parametrize("container", ["avi", "caf"])
def test_read_frames_accepts_a_header_that_was_written_to_a_pipe(container):
    chunks, samples = [], make_noise(1.01)
    with av.open(SimpleNamespace(write=lambda data: chunks.append(bytes(data))), "w", container) as output:
        stream = output.add_stream("pcm_s16le", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = RATE
        output.mux([*stream.encode(frame), *stream.encode()])
    np.testing.assert_array_equal(read_frames(b"".join(chunks))[:, 0], samples)


def test_read_frames_reads_all_concatenated_mp4_files():
    data = b"".join(encode_tracks("ipod", "alac", [[(0, make_noise(1, seed))]]) for seed in range(2))
    np.testing.assert_array_equal(read_frames(data)[:, 0], np.concatenate([make_noise(1, 0), make_noise(1, 1)]))


def load_speech(language):
    samples = soundfile.read(ROOT / f"egs/lre11/demo/audio/test-{language}-0001.opus")[0]
    return np.resize(samples * 2000 / samples.std(), 4 * RATE).astype(np.int16)


def test_read_channels_treats_each_track_as_it_would_alone():
    polish, hindi = load_speech("polish"), load_speech("hindi")
    centre_only = np.outer(hindi, [0, 0, 1, 0, 0, 0]).astype(np.int16)
    tracks = [[(0, np.column_stack([polish, polish]))], [(0, centre_only)], [(0, polish)]]
    data = encode_tracks("matroska", "pcm_s16le", tracks, languages=["pol", "hin"])
    with open_bytes(data) as recording:
        expected = 2 * [Track(0, "pol")] + 6 * [Track(1, "hin")] + [Track(2, None)]
        assert list(map(recording.get_track, range(recording.channels))) == expected
    for _, blocks in read_channels([Utterance("file", Stream(io.BytesIO(data), "file"))], [RATE]):
        channels = next(blocks).channels
    assert list(channels) == [0, 4, 8]
    for channel, expected in zip(channels.values(), (polish, hindi, polish), strict=True):
        np.testing.assert_array_equal(channel[RATE], expected)


@pytest.mark.parametrize(("languages", "expected"), [([], None), (["und"], None), (["deu"], Track(0, "deu"))])
def test_get_track_of_a_single_track_needs_a_language_tag(languages, expected):
    with open_bytes(encode_tracks("mp4", "aac", [[(0, make_noise(0.3))]], languages=languages)) as recording:
        assert recording.get_track(0) == expected
    assert Samples(make_noise(1), RATE).get_track(0) is None


def encode_sound_file(samples, container, rate=RATE, subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=container)
    return file.getvalue()


@pytest.mark.parametrize("container", ["wav", "flac", "aiff"])
@pytest.mark.parametrize("seconds", [(0.25, 0.25, 0.25), (2, 0.01), (0.01, 2)])
def test_read_frames_reads_all_concatenated_lossless_files(container, seconds):
    parts = [make_noise(length, seed) for seed, length in enumerate(seconds)]
    data = b"".join(encode_sound_file(part, container) for part in parts)
    np.testing.assert_array_equal(read_frames(data)[:, 0], np.concatenate(parts))


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_read_frames_reads_chained_ogg_whose_format_changes(subtype):
    stereo = np.sin(2 * np.pi * 1000 * np.arange(48000) / 24000)[:, None] * [0.3, 0.3]
    data = encode_sound_file(make_noise(1), "ogg") + encode_sound_file(stereo, "ogg", 24000, subtype)
    samples = read_frames(data)[:, 0]
    assert len(samples) == pytest.approx(3 * RATE, abs=0.02 * RATE)
    assert np.abs(np.fft.rfft(samples[-RATE:])).argmax() == 1000


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("declared_bytes", [0, 1200])
def test_read_frames_reads_past_a_stale_wav_size(subtype, declared_bytes):
    data = bytearray(encode_sound_file(make_noise(1) / 32768, "wav", subtype=subtype))
    offset = data.index(b"data") + 4
    data[4:8], data[offset : offset + 4] = (struct.pack("<I", declared_bytes + extra) for extra in (offset - 4, 0))
    np.testing.assert_allclose(read_frames(data)[:, 0], make_noise(1), atol=1)


@pytest.mark.parametrize("container", ["sds", "htk", "ircam", "voc", "caf"])
def test_read_frames_reads_uncommon_pcm_containers(container):
    data = encode_sound_file(make_noise(1), container, subtype="PCM_16")
    np.testing.assert_array_equal(read_frames(data)[:, 0], make_noise(1))


@pytest.mark.parametrize("subtype", ["GSM610", "DWVW_16"])
def test_read_frames_reads_compressed_aiff_unless_truncated(subtype):
    tone = (8000 * np.sin(np.arange(RATE) / 10)).astype(np.int16)
    data = encode_sound_file(tone, "aiff", subtype=subtype)
    assert np.abs(read_frames(data)[:, 0] - tone).mean() < 800  # GSM is lossy
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_frames(data[: len(data) // 2])


def test_read_frames_reads_past_a_stale_flac_count():
    data = bytearray(encode_sound_file(make_noise(4), "flac"))
    data[22:26] = (RATE // 4).to_bytes(4)
    np.testing.assert_array_equal(read_frames(data)[:, 0], make_noise(4))


@pytest.mark.parametrize("tag", [b"bext\xe9\3\0\0" + bytes(1002) + b"iXML\0\1\0\0" + bytes(256), b"ID3\3" + bytes(999)])
def test_read_frames_excludes_metadata_after_wav_samples(tag):
    np.testing.assert_array_equal(read_frames(encode_sound_file(make_noise(1), "wav") + tag)[:, 0], make_noise(1))


@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"APETAGEX" + bytes(500)], ids=["ID3v1", "APE"])
def test_read_frames_excludes_a_tag_after_flac_samples(tag):
    np.testing.assert_array_equal(read_frames(encode_sound_file(make_noise(1), "flac") + tag)[:, 0], make_noise(1))


def test_read_frames_reads_a_piped_wav_past_4_gb(tmp_path):
    header, size = bytearray(encode_sound_file(make_noise(0), "wav")), 140_000 * 2 * RATE
    header[4:8] = header[40:44] = b"\xff" * 4
    with (tmp_path / "sparse.wav").open("wb") as file:
        file.write(header)
        file.seek(44 + size)
        file.write(make_noise(1).tobytes())
    with Recording(Source(file.name)) as recording:
        assert recording.duration == 140_001
        np.testing.assert_array_equal(read_samples(recording, Segment("sparse", 140_000)), make_noise(1))


@pytest.mark.parametrize("container", ["wav", "ogg"])
def test_read_frames_yields_short_blocks_from_a_live_file(container):
    with Recording(Stream(io.BytesIO(encode_sound_file(make_noise(3), container)), "file"), live=True) as recording:
        assert [len(block) for block in recording.read_frames()] == [RATE // 4] * 12
