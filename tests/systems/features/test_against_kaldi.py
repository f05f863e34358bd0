from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.audio.speech import apply_energy_vad
from pylbv.base.command_line import parse_arguments
from pylbv.kaldi.archives import Archive
from pylbv.systems.features.front_end import CepstralFrontEnd
from pylbv.systems.features.mfcc import compute_mfcc
from pylbv.systems.features.options import FeatureOptions
from pylbv.systems.features.sdc import apply_sliding_cmvn, compute_shifted_deltas

pytestmark = pytest.mark.filterwarnings("error")

CASES = (Path(__file__).parents[2] / "kaldi_cases" / "feature_options" / "cases.txt").read_text().splitlines()
GOLDEN_FLAGS = ["--config=mfcc.conf", "--config=vad.conf", "--dither=0", "--center=true", "--cmn-window=300"]
MFCC_TOLERANCE = 2e-3  # of values up to 100, with float32 on both sides


def read_samples(path):
    return soundfile.read(path, dtype="int16")[0].astype(np.float32)


def read_golden(name):
    return Archive(f"ark:{name}.ark")["clip"]


def test_each_feature_function_matches_kaldi_on_kaldi_input(kaldi_case):
    kaldi_case("golden")
    options = parse_arguments(FeatureOptions, GOLDEN_FLAGS)
    with_variances = parse_arguments(FeatureOptions, [*GOLDEN_FLAGS, "--norm-vars=true"]).normalisation
    cepstra, voiced = read_golden("mfcc"), read_golden("vad") > 0

    assert_allclose(compute_mfcc(read_samples("clip.wav"), options.mfcc), cepstra, atol=MFCC_TOLERANCE)
    assert_array_equal(apply_energy_vad(cepstra[:, 0], options.vad), voiced)
    assert_allclose(apply_sliding_cmvn(cepstra, voiced, options.normalisation), read_golden("cmvn"), atol=1e-5)
    assert_allclose(apply_sliding_cmvn(cepstra, voiced, with_variances), read_golden("cmvn_vars"), atol=1e-5)
    assert_allclose(
        compute_shifted_deltas(read_golden("cmvn"), np.arange(len(cepstra)), options.sdc), read_golden("sdc"), atol=1e-5
    )
    assert_allclose(CepstralFrontEnd(options).from_cepstra(cepstra), read_golden("voiced"), atol=1e-5)


@pytest.mark.parametrize("through", ["mfcc", "vad", "cmvn", "sdc", "all"])
def test_compute_features_step_matches_kaldi_with_kaldi_conf_files(kaldi_case, run_program, tmp_path, through):
    kaldi_case("golden")
    written = f"ark:{tmp_path / 'out.ark'}"
    run_program("steps/compute_features.py", *GOLDEN_FLAGS, "--through", through, "scp:wav.scp", written)
    assert_allclose(
        Archive(written)["clip"], read_golden("voiced" if through == "all" else through), atol=MFCC_TOLERANCE
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case.split()[:2]))
def test_feature_functions_match_kaldi_with_other_options(kaldi_case, case):
    kaldi_case("feature_options")
    operation, name, *flags = case.split()
    options = parse_arguments(FeatureOptions, ["--dither=0", *flags])
    cepstra = Archive("ark:cepstra.ark")["clip"]
    actual = {
        "mfcc": lambda: compute_mfcc(read_samples("16k.wav" if name.endswith("16k") else "8k.wav"), options.mfcc),
        "vad": lambda: apply_energy_vad(cepstra[:, 0], options.vad),
        "cmvn": lambda: apply_sliding_cmvn(cepstra, np.ones(len(cepstra), bool), options.normalisation),
        "sdc": lambda: compute_shifted_deltas(cepstra, np.arange(len(cepstra)), options.sdc),
    }[operation]()
    assert_allclose(actual, Archive("ark:expected.ark")[name], atol=MFCC_TOLERANCE if operation == "mfcc" else 1e-5)
