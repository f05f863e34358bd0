import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.base.command_line import parse_arguments
from pylbv.base.model_file import load_model, save_model
from pylbv.base.tables import read_table
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive
from pylbv.systems.features.front_end import CepstralFrontEnd
from pylbv.systems.features.mfcc import build_mel_filterbank, compute_mfcc
from pylbv.systems.features.options import FeatureOptions, MfccOptions, NormalisationOptions, SdcOptions
from pylbv.systems.features.sdc import apply_sliding_cmvn, compute_shifted_deltas

pytestmark = pytest.mark.filterwarnings("error")

TELEPHONE_FLAGS = ["--sample-frequency=8000", "--frame-length=20", "--num-ceps=7", "--dither=0", "--center=true"]


def build_front_end(*flags):
    return CepstralFrontEnd(parse_arguments(FeatureOptions, [*TELEPHONE_FLAGS, *flags]))


def generate_noise(shape, deviation=1000):
    return np.random.default_rng(0).normal(0, deviation, shape).astype(np.float32)


@pytest.mark.parametrize("frame_count", [1, 3, 40])
@pytest.mark.parametrize(("delta_window", "shift", "blocks"), [(1, 3, 7), (2, 3, 7), (3, 1, 2), (2, 3, 0)])
@pytest.mark.parametrize("width", [4, 20])
def test_compute_shifted_deltas_matches_a_loop_for_classic_sdc(frame_count, width, delta_window, shift, blocks):
    cepstra = generate_noise((frame_count, width), 1)

    def get_frame(frame):
        return cepstra[min(max(frame, 0), frame_count - 1)]

    frame_indices = np.arange(0, frame_count, 2)
    expected = [
        np.concatenate(
            [
                get_frame(t),
                *(
                    get_frame(t + i * shift + delta_window) - get_frame(t + i * shift - delta_window)
                    for i in range(blocks)
                ),
            ]
        )
        for t in frame_indices
    ]
    assert_array_equal(
        compute_shifted_deltas(cepstra, frame_indices, SdcOptions(delta_window, shift, blocks, classic_sdc=True)),
        expected,
    )


def test_apply_sliding_cmvn_with_norm_voiced_ignores_pauses():
    cepstra, voiced = generate_noise((200, 3), 1), generate_noise(200) > -500
    cepstra[~voiced] -= 50
    all_frames = NormalisationOptions(cmn_window=40, center=True, norm_vars=True)
    voiced_only = NormalisationOptions(cmn_window=40, center=True, norm_vars=True, norm_voiced=True)
    expected = apply_sliding_cmvn(cepstra[voiced], voiced[voiced], all_frames)
    assert_allclose(apply_sliding_cmvn(cepstra, voiced, voiced_only)[voiced], expected, atol=1e-6)


@pytest.mark.parametrize("flags", [[], ["--norm-vars=true", "--norm-voiced=true"], ["--snip-edges=false"]])
@pytest.mark.parametrize("sample_count", [0, 1, 80, 4000])
def test_features_gives_no_rows_for_silence_of_any_length(sample_count, flags):
    assert build_front_end(*flags).features([np.zeros(sample_count, np.float32)])[0].shape == (0, 56)


@pytest.mark.parametrize(
    ("sample_count", "snip", "frame_count"), [(80, True, 0), (159, True, 0), (160, True, 1), (80, False, 1)]
)
def test_features_handles_audio_of_at_most_one_frame(sample_count, snip, frame_count):
    (features,) = build_front_end(f"--snip-edges={snip}", "--norm-vars=true").features([generate_noise(sample_count)])
    assert_array_equal(features, np.zeros((frame_count, 56)))


@pytest.mark.parametrize("case", ["audio_10ms", "audio_silence"])
def test_compute_features_step_reports_audio_without_speech(kaldi_case, run_program, tmp_path, case):
    directory = kaldi_case(case)
    wspecifier, skipped = f"ark:{tmp_path / 'out.ark'}", tmp_path / "skipped"
    run_program("steps/compute_features.py", *TELEPHONE_FLAGS, "--skipped", skipped, "scp:wav.scp", wspecifier)
    assert not Archive(wspecifier)
    assert read_table(skipped).keys() == read_table(directory / "wav.scp").keys()


def test_features_is_independent_of_volume_when_normalised():
    quiet, loud = build_front_end("--norm-vars=true").features([generate_noise(8000), 16 * generate_noise(8000)])
    assert len(quiet) == 99
    assert_allclose(quiet, loud, atol=1e-3)


def test_features_with_htk_compat_detects_speech_from_last_column():
    samples = np.concatenate([generate_noise(4000, 1), generate_noise(4000)])
    (default,), (htk,) = build_front_end().features([samples]), build_front_end("--htk-compat=true").features([samples])
    assert len(default) == 50
    assert_allclose(htk[:, :7], np.roll(default[:, :7], -1, axis=1))


def test_compute_mfcc_dithers_repeatably_with_the_requested_deviation():
    options, silence = build_front_end("--dither=3").options.mfcc, np.zeros(16000, np.float32)
    assert_array_equal(compute_mfcc(silence, options), compute_mfcc(silence, options))
    assert np.exp(compute_mfcc(silence, options)[:, 0]).mean() / 160 == pytest.approx(9, rel=0.05)


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [("--num-ceps=30", "--num-mel-bins"), ("--high-freq=5000", "below 4000 Hz"), ("--num-mel-bins=200", "lower")],
)
def test_features_rejects_invalid_settings(flag, remedy):
    with pytest.raises(InputError, match=remedy):
        build_front_end(flag).features([generate_noise(800)])


def test_save_model_round_trips_a_cepstral_front_end(tmp_path):
    original = build_front_end("--classic-sdc=true", "--window-type=hamming", "--vad-frames-context=2")
    save_model(tmp_path / "front_end.h5", original)
    assert load_model(tmp_path / "front_end.h5", CepstralFrontEnd) == original


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("width", [16, 17, 34, 100, 160, 275])
def test_compute_mfcc_matches_numpy_fft_for_any_frame_length(width, padded):
    settings = {"sample_frequency": 4000, "frame_length": width / 4 + 0.01, "num_mel_bins": 3, "num_ceps": 1}
    options = MfccOptions(**settings, dither=0, window_type="hamming", use_energy=False, round_to_power_of_two=padded)
    samples, size = generate_noise(1000), 2 ** int(np.ceil(np.log2(width))) if padded else width
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), width)[::40]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * np.hamming(width), size)[:, : size // 2]) ** 2
    energies = power @ build_mel_filterbank(np.arange(size // 2) * 4000 / size, 20, 2000, 3)
    assert_allclose(compute_mfcc(samples, options)[:, 0], np.log(energies).sum(axis=1) / np.sqrt(3), atol=1e-3)


def test_detect_voiced_frames_does_not_import_numba():
    """Neural models call it, and numba would slow their start."""
    program = (
        "import sys, numpy; from pylbv.systems.features.front_end import CepstralFrontEnd, FeatureOptions;"
        "CepstralFrontEnd(FeatureOptions()).detect_voiced_frames(numpy.ones(800)); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"
