import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pylbv
from pylbv.base.installation import ROOT
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, read_vectors
from pylbv.recipe.experiment import resolve_experiment
from pylbv.recipe.pretrained import check_ubm_matches_features, read_extractor, read_ubm
from pylbv.systems.ivector.kaldi_models import read_kaldi_subspace, write_kaldi_gmm

KALDI_DIRECTORY = Path(__file__).parent / "kaldi_trained"
KALDI_FEATURE_FLAGS = ["--num-blocks=1", "--delta-window=1", "--norm-vars=false", "--norm-voiced=false"]


@pytest.fixture
def flags(tiny_corpus):
    return [flag for flag in tiny_corpus.flags if not flag.startswith(("--num-gauss", "--ivector-dim"))]


@pytest.fixture
def resolve_recipe(flags, tmp_path):
    return lambda *extra_flags: (
        resolve_experiment(ROOT / "egs/lre11", "", [*flags, f"--exp={tmp_path}", *map(str, extra_flags)]).recipe
    )


def read_test_vectors(exp, system):
    return read_vectors(f"scp:{exp}/vectors/{system}/test_sets/test/vectors.scp")[1]


def parse_executed_steps(result):
    return set(re.findall(r"^  (\S+) +[\d.]+ s", result.stdout, re.MULTILINE))


def test_run_with_kaldi_extractor_reproduces_ivectors_and_packs_a_model(run_program, flags, tiny_corpus, tmp_path):
    run_flags = ["--stop-stage=8", "--exp", tmp_path]
    run_program(
        "egs/lre11/run.sh", *flags, *KALDI_FEATURE_FLAGS, "--extractor", KALDI_DIRECTORY / "final.ie", *run_flags
    )
    assert_allclose(
        read_test_vectors(tmp_path, "tv"), read_vectors(f"ark:{KALDI_DIRECTORY}/ivectors.txt")[1], atol=1e-3
    )
    assert not (tmp_path / "stats/ubm").exists()
    model, files = pylbv.load(tmp_path / "model.h5"), sorted(tiny_corpus.test.glob("*.wav"))[::2]
    assert np.mean([model.identify(file).language == file.name[5:7] for file in files]) > 0.8


def test_run_with_pretrained_model_reproduces_vectors_and_detects_changes(
    run_program, flags, tiny_experiment, tmp_path
):
    model_path, exp = tmp_path / "given", tmp_path / "exp"
    shutil.copy(tiny_experiment / "model.h5", model_path)
    run = ["egs/lre11/run.sh", *flags, "--stop-stage=5", "--exp", exp]
    run_program(*run, "--extractor", model_path)
    for system in ("tv", "lbv"):
        assert_array_equal(read_test_vectors(exp, system), read_test_vectors(tiny_experiment, system))
    assert not parse_executed_steps(run_program(*run, "--config", exp / "settings.conf"))

    write_kaldi_gmm(model_path, read_ubm(model_path))
    rerun_steps = parse_executed_steps(run_program(*run, "--systems=tv dot", "--stop-stage=4", "--ubm", model_path))
    assert rerun_steps == {"ubm", "stats/ubm", "extractors/tv", "extractors/dot"}
    model_path.touch()
    assert parse_executed_steps(run_program(*run, "--stop-stage=2", "--systems=dot", "--ubm", model_path)) == {"ubm"}


def test_to_diagonal_preserves_kaldi_subspace():
    extractor = read_extractor(KALDI_DIRECTORY / "final.ie", None).to_diagonal()
    unwhitened = extractor.subspaces[0].loadings * np.sqrt(extractor.gmms.ubm.variances)[..., None]
    assert_allclose(unwhitened, read_kaldi_subspace(KALDI_DIRECTORY / "final.ie").projections, atol=1e-4)


def test_resolve_experiment_inherits_settings_of_pretrained_model(resolve_recipe, tiny_experiment, tmp_path_factory):
    other_exp = tmp_path_factory.mktemp("other")
    shutil.copytree(tiny_experiment / "models", other_exp / "models")
    (other_exp / "settings.conf").write_text((tiny_experiment / "settings.conf").read_text() + "--cmn-window=77\n")
    settings = resolve_recipe("--extractor", other_exp / "models/tv/extractor.h5", "--dither=2")
    assert (settings.ubm.num_gauss, settings.subspace.ivector_dim) == (8, 10)
    assert (settings.features.normalisation.cmn_window, settings.features.mfcc.dither) == (77, 2)
    assert resolve_recipe("--ubm", other_exp / "models/lbv/extractor.h5", "--ivector-dim=5").subspace.ivector_dim == 5
    demo = resolve_experiment(
        ROOT / "egs/lre11", "", [f"--ubm={tiny_experiment}/model.h5", f"--exp={other_exp}/demo"]
    ).recipe
    assert (demo.ubm.num_gauss, demo.vad) == (8, "energy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--ubm {exp}/models/ubm.h5 --num-gauss 16", "trained with --num-gauss 8, but this run is given 16; leave"),
        ("--extractor {kaldi}/final.ie --num-blocks 1 --ivector-dim 7", "trained with --ivector-dim 10"),
        ("--extractor {exp}/model.h5 --high-freq 3000", "trained with --high-freq 3700"),
        ("--ubm {exp}/model.h5 --mfcc-config {root}/tests/kaldi_cases/golden/mfcc.conf --center false", "--center t"),
        ("--ubm {exp}/models/ubm.h5 --posterior-beam 16", "trained with --posterior-beam 5"),
        ("--ubm {kaldi}/final.ubm", "takes frames of 14 dimensions, but this run's have 56"),
        ("--ubm {kaldi}/final.ubm --extractor {exp}/model.h5", "it holds its own, so leave out --ubm"),
        ("--ubm {exp}/model.h5 --extractor {kaldi}/final.ie", "give --ubm its own final.ubm"),
        ("--ubm {kaldi}/final.ie", "holds an i-vector extractor"),
        ("--extractor {kaldi}/final.ubm", "holds a full-covariance GMM"),
        ("--extractor {exp}/models/lbv/extractor.h5", "give an experiment's models/tv/extractor.h5"),
        ("--ubm {exp}/models/fusion.h5", "has no UBM"),
        ("--ubm {exp}/nothing.h5", "there is no file"),
        ("--ubm {exp}/model.h5 --frames neural", "leave out --frames neural"),
        ("--ubm {exp}/model.h5 --systems neural", "none of --systems would use"),
        ("--ubm {exp}/models/ubm.h5 --exp {exp}", "would be replaced by this run"),
    ],
)
def test_resolve_experiment_rejects_incompatible_pretrained_model(resolve_recipe, tiny_experiment, words, message):
    with pytest.raises(InputError, match=message):
        resolve_recipe(*(word.format(exp=tiny_experiment, kaldi=KALDI_DIRECTORY, root=ROOT) for word in words.split()))


def test_check_ubm_matches_features_rejects_other_features(tiny_experiment):
    features = Archive(f"scp:{tiny_experiment}/features/train_all/feats.scp")
    check_ubm_matches_features(read_ubm(tiny_experiment / "model.h5"), features, Path("ours"))
    with pytest.raises(InputError, match="of 14 dimensions"):
        check_ubm_matches_features(read_ubm(KALDI_DIRECTORY / "final.ubm"), features, Path("kaldis"))
    with pytest.raises(InputError, match=r"trained on other features.*--norm-vars false.*--delta-window 1"):
        check_ubm_matches_features(
            read_ubm(ROOT / "tests/kaldi_cases/model_ivector/final.ubm"), features, Path("kaldis")
        )


def test_check_ubm_matches_features_warns_of_other_delta_window(tiny_experiment, caplog):
    """Kaldi's lre07 recipe and pylbv 0.1.0 compute deltas over three frames, which doubles their variance."""
    ubm = read_ubm(tiny_experiment / "model.h5")
    features = Archive(f"scp:{tiny_experiment}/features/train_all/feats.scp")
    check_ubm_matches_features(ubm, features, Path("ours"))
    gains = np.repeat([1, 2**0.5], [7, 49])
    scaled_ubm = replace(ubm, means=ubm.means * gains, variances=ubm.variances * gains**2)
    # A packed model stores its front end, so only the speech can differ.
    check_ubm_matches_features(scaled_ubm, features, tiny_experiment / "model.h5")
    assert not caplog.text
    check_ubm_matches_features(scaled_ubm, features, Path("older"))
    assert re.search(r"older may have been trained on other features.*--delta-window 1", caplog.text)
