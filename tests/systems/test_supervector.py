from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pylbv.base.model_file import load_model, save_model
from pylbv.data.readers.scores import read_scores
from pylbv.systems.dot import StatisticsExtractor
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.interfaces import Extractor
from pylbv.systems.supervector import SupervectorExtractor

pytestmark = pytest.mark.filterwarnings("error")

# So far apart that each frame belongs to one Gaussian.
UBM = Gmm(*(np.array(part, np.float32) for part in ([0.2, 0.8], [[-20, 3], [20, -1]], [[4, 1], [0.25, 9]])))


def build_frames(standardised):
    """Return frames from `standardised`: one (T, D) array of z for each Gaussian."""
    parts = (UBM.means[index] + np.sqrt(UBM.variances[index]) * np.array(z) for index, z in enumerate(standardised))
    return np.vstack(list(parts)).astype(np.float32)


def extract_vector(extractor, frames):
    return extractor.vectors(extractor.summarise(frames)[None])[0]


def test_statistics_extractor_matches_worked_example():
    frames = build_frames([[[1, 0], [2, -1], [0, -1]], [[-1, 2]]])
    assert_allclose(
        extract_vector(StatisticsExtractor(BranchGmms.of_ubm(UBM)), frames), [3, 1, 3, -2, -1, 2], atol=1e-5
    )


def test_supervector_extractor_matches_worked_example():
    frames = build_frames([[[1, 0], [2, -1], [0, -1]], [[-1, 2]]])
    expected = [
        [2 * (3**0.5 - 0.8**0.5), 3 / 2, -2 / 2, 0.7 * (5 - 3) / 8**0.5, 0.7 * (2 - 3) / 8**0.5],
        [2 * (1 - 3.2**0.5), -1 / 2**0.5, 2 / 2**0.5, 0.7 * (1 - 1) / 2, 0.7 * (4 - 1) / 2],
    ]
    assert_allclose(extract_vector(SupervectorExtractor(UBM), frames), np.ravel(expected), atol=1e-3)


def test_supervector_extractor_centres_on_corrected_means():
    frames, correction = build_frames([[[1, 0], [2, -1]], [[-1, 2]]]), np.full((2, 2), 0.5, np.float32)
    expected = extract_vector(SupervectorExtractor(UBM), frames - 0.5)
    assert_allclose(
        extract_vector(SupervectorExtractor(replace(UBM, mean_correction=correction)), frames), expected, atol=1e-3
    )


@pytest.mark.parametrize("extractor", [StatisticsExtractor(BranchGmms.of_ubm(UBM)), SupervectorExtractor(UBM)])
def test_stored_extractor_statistics_are_additive_over_chunks(extractor, tmp_path):
    save_model(tmp_path / "extractor.h5", extractor)
    loaded = load_model(tmp_path / "extractor.h5", Extractor)
    frames = build_frames(np.random.default_rng(0).standard_normal((2, 30, 2)))
    statistics = sum(map(loaded.summarise, np.split(frames, [0, 10, 45])))
    assert_allclose(loaded.vectors(statistics[None])[0], extract_vector(extractor, frames), atol=0.01)
    assert not extract_vector(loaded, frames[:0]).any()


def test_dot_and_supervector_systems_learn_tiny_corpus(tiny_corpus, run_program, tmp_path):
    run_program(
        "egs/lre11/run.sh", *tiny_corpus.flags, "--systems=dot supervector", "--stop-stage=6", "--exp", tmp_path
    )
    for system in "dot", "supervector":
        table = read_scores(f"{tmp_path}/classifiers/{system}/dev_all")
        predictions = np.array(table.languages)[table.values.argmax(axis=1)]
        assert (
            np.mean(
                [
                    key.startswith(f"dev-{prediction}")
                    for key, prediction in zip(table.utterances, predictions, strict=True)
                ]
            )
            > 0.7
        )
