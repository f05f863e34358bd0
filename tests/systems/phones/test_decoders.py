import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soxr

from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.systems.features.front_end import FrontEnd
from pylbv.systems.phones import sphinx
from pylbv.systems.phones.decoders import SphinxDecoder, load_phone_decoder
from pylbv.systems.phones.lcrc_files import compute_checksum, read_lcrc_model
from pylbv.systems.phones.options import BUT_DIRECTORIES, CountingOptions, PhoneOptions, check_decoder_available
from pylbv.systems.phones.pauses import shorten_pauses


def synthesise_noise(seconds, rate=8000):
    noise = np.random.default_rng(0).normal(0, 1000, round(seconds * rate))
    return (noise * (1.2 + np.sin(np.arange(len(noise)) * 20 / rate))).astype(np.float32)


def compute_naive_posteriors(samples, nets):
    """Yield posteriors a frame at a time in float64, with the approximate exponential in a double's upper half."""

    def approximate_exp(y):
        return ((np.trunc(y * 2**20 / np.log(2)).astype(np.int64) + 1023 * 2**20 - 60801) << 32).view(np.float64)

    def run_network(name, x):
        first, second, first_bias, second_bias, mean, scale = nets[name]
        z = second @ (1 / (1 + approximate_exp(-(first @ ((x - mean) * scale) + first_bias)))) + second_bias
        return approximate_exp(z - z.max()) / approximate_exp(z - z.max()).sum()

    def to_mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    edges, spacing = np.linspace(to_mel(64), to_mel(4000), 17, retstep=True)
    filters = np.maximum(0, 1 - abs(to_mel(31.25 * np.arange(3, 128)) - edges[1:-1, None]) / spacing)
    frames = [samples[start : start + 200] * np.hamming(200) for start in range(0, len(samples) - 199, 80)]
    bands = np.log([filters @ abs(np.fft.rfft(frame, 256)[3:128]) ** 2 for frame in frames])
    bands -= bands.mean(axis=0)
    dct = np.sqrt(2 / 16) * np.cos(np.pi * np.outer(np.arange(16) + 0.5, np.arange(11)) / 16)
    for frame in range(len(bands)):
        context = bands[np.clip(np.arange(frame - 15, frame + 16), 0, len(bands) - 1)].T * np.hamming(31)
        sides = (
            run_network("band0", (context[:, :16] @ dct).ravel()),
            run_network("band1", (context[:, 15:] @ dct).ravel()),
        )
        yield run_network("merger", np.log(np.concatenate(sides)))[:-3]


def decode_viterbi(posteriors, penalty):
    """Return (first frame, frame after the last, phone) for each segment of the best path."""
    scores, moved, ended, entry = np.full(posteriors.shape[1:], -np.inf), [], [], 0.0
    for frame in np.log(posteriors, dtype=float):
        entry_scores = np.column_stack([np.full(len(scores), entry + penalty), scores[:, :-1]])
        moved.append(entry_scores >= scores)
        scores = np.maximum(entry_scores, scores) + frame
        ended.append(scores[:, -1].argmax())
        entry = scores[:, -1].max()
    segments, position = [], len(posteriors)
    while position:
        end, phone, state = position, ended[position - 1], 2
        while state >= 0:
            position -= 1
            state -= moved[position][phone, state]
        segments.append((position, end, phone))
    return segments[::-1]


def test_lcrc_compute_posteriors_matches_naive_decoder(decoder):
    samples = synthesise_noise(1.5)  # more than one block
    actual = read_lcrc_model(decoder.directory).compute_posteriors(samples)
    np.testing.assert_allclose(
        actual.reshape(len(actual), -1), list(compute_naive_posteriors(samples, decoder.nets)), atol=1e-3
    )


@pytest.mark.skipif("PHNREC_DIR" not in os.environ, reason="PHNREC_DIR does not name BUT's decoders and test files")
@pytest.mark.parametrize(("code", "name"), [("cz", "test.rec.org"), ("hu", "test_hu.rec"), ("ru", "test_ru.rec")])
def test_lcrc_compute_posteriors_reproduces_but_transcripts(code, name):
    root = Path(os.environ["PHNREC_DIR"])
    directory = root / BUT_DIRECTORIES[f"phone_{code}"]
    model, penalty = (
        read_lcrc_model(directory),
        float(re.search(r"wpenalty=(\S+)", (directory / "config").read_text())[1]),
    )
    path = decode_viterbi(model.compute_posteriors(np.fromfile(root / "test.raw", "<i2")), penalty)
    lines = map(str.split, (root / name).read_text().splitlines())
    expected = [(int(start) // 100_000, int(end) // 100_000, phone) for start, end, phone, _ in lines]
    assert [(start, end, model.phones[phone]) for start, end, phone in path] == expected


def test_read_lcrc_model_gives_same_checksum_for_text_and_binary(decoder, tmp_path):
    decoder.write(tmp_path / "text", binary=False)
    assert compute_checksum(read_lcrc_model(tmp_path / "text")) == compute_checksum(read_lcrc_model(decoder.directory))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("weights/merger.nbin", lambda data: data[:-4]),
        ("weights/band0.nbin", lambda data: b""),
        ("dicts/phonemes", lambda data: data + b"\nx"),
        ("windows/band1.window", lambda data: data + b" 1"),
        ("config", lambda data: data.replace(b"8000", b"16000")),
        ("config", lambda data: b"<html>"),
    ],
)
def test_read_lcrc_model_names_damaged_directory(decoder, name, change):
    (decoder.directory / name).write_bytes(change((decoder.directory / name).read_bytes()))
    with pytest.raises(InputError, match=r"PHN_CZ\S+ is not a complete BUT decoder"):
        read_lcrc_model(decoder.directory)


def test_but_decoder_stores_no_weights_and_can_be_relocated(decoder, tmp_path):
    save_model(tmp_path / "cz.h5", load_phone_decoder("phone_cz", PhoneOptions(decoder.phnrec_dir)))
    assert (tmp_path / "cz.h5").stat().st_size < 10_000
    stored, moved = load_model(tmp_path / "cz.h5", FrontEnd), shutil.move(decoder.phnrec_dir, tmp_path / "moved")
    with pytest.raises(InputError, match=r"there is no .*PHN_CZ.*--phnrec-dir"):
        stored.features([synthesise_noise(1)])
    decoder.write(decoder.directory, seed=1)
    with pytest.raises(InputError, match="differs from the decoder"):
        stored.features([synthesise_noise(1)])
    speech, silence, too_short, empty = stored.relocate_weights(moved).features(
        [synthesise_noise(1), *map(np.zeros, (8000, 50, 0))]
    )
    assert len(speech) > 20
    assert silence.shape == too_short.shape == empty.shape == (0, 3)


def test_check_decoder_available_rejects_missing_decoder_with_remedy(decoder, monkeypatch):
    check_decoder_available("phone_cz", PhoneOptions(decoder.phnrec_dir))
    check_decoder_available("tv", PhoneOptions())
    for options in (PhoneOptions(), PhoneOptions(decoder.phnrec_dir)):
        with pytest.raises(InputError, match="give --phnrec-dir the directory that holds PHN_HU"):
            check_decoder_available("phone_hu", options)
    monkeypatch.setattr("pylbv.systems.phones.options.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"set_up\.sh phones"):
        check_decoder_available("phone_en", PhoneOptions())


@pytest.mark.parametrize("noise", [0, 1, 200])
def test_shorten_pauses_trims_long_pauses_and_keeps_short_ones(noise):
    loud, generator = np.random.default_rng(0).normal(0, 3000, 8000), np.random.default_rng(1)
    samples = np.concatenate([loud, np.zeros(1200), loud, np.zeros(24000), loud])
    kept = shorten_pauses(samples + generator.normal(500, noise, len(samples)), 8000)
    assert len(kept) / 8000 == pytest.approx(3 + 0.15 + 0.2, abs=0.03)


def test_sphinx_decoder_recognises_fricative_and_silence_regardless_of_history():
    pytest.importorskip("pocketsphinx")
    hiss = np.diff(np.random.default_rng(0).normal(0, 300, 3204), 4)
    quiet, hum = synthesise_noise(0.3, 16000) / 300, 5000 * np.sin(np.arange(4800) / 20) ** 9
    samples = np.concatenate([quiet, hum, hiss, hum, quiet])
    posteriors = sphinx.compute_posteriors(samples).sum(axis=2)
    assert len(posteriors) == pytest.approx(140, abs=5)
    assert sphinx.PHONES[posteriors[:20].mean(axis=0).argmax()] == "SIL"
    assert sphinx.PHONES[posteriors[60:75].mean(axis=0).argmax()] in ("S", "Z", "SH")
    first, _, again = load_phone_decoder("phone_en", PhoneOptions()).features([samples, hiss, samples])
    assert len(first)
    np.testing.assert_array_equal(first, again)
    with pytest.raises(InputError, match="English model differs"):
        SphinxDecoder("other", CountingOptions()).features([samples])


def test_compute_state_costs_matches_pocketsphinx(spoken, tmp_path):
    pocketsphinx = pytest.importorskip("pocketsphinx")
    samples = np.pad(soxr.resample(spoken("czech", 2), 8000, 16000) * 32768, (0, 3000)).round()
    settings = {"allphone_ci": True, "beam": 1e-300, "pbeam": 1e-300, "senlogdir": str(tmp_path), "loglevel": "FATAL"}
    reference = pocketsphinx.Decoder(lm=None, dict=None, **settings)
    reference.add_allphone_file("phones")
    reference.activate_search("phones")
    reference.start_utt()
    reference.process_raw(samples.astype(np.int16).tobytes(), full_utt=True)
    reference.end_utt()

    actual = sphinx.compute_state_costs(samples).reshape(-1, 126)
    frame = np.dtype([("count", "i2"), ("states", "u1", 126), ("costs", "i2", 126)])  # as its log has them
    log = np.frombuffer(next(tmp_path.iterdir()).read_bytes()[-len(actual) * frame.itemsize :], frame)
    assert (log["count"] == 126).all()
    assert np.mean(actual - actual.min(axis=1, keepdims=True) == log["costs"]) > 0.99  # rounding may swap two Gaussians
