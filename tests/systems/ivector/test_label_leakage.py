"""Branch models are trained on the utterances that the classifier is cross-validated on, so they could leak labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.base.model_file import load_model, save_model
from pylbv.kaldi.archives import ArchiveWriter
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.recipe.resume.checkpoints import Checkpoints
from pylbv.recipe.steps.accumulation import Accumulator
from pylbv.recipe.steps.gmms import train_branch_gmms
from pylbv.recipe.steps.subspaces import train_branch_subspaces, train_tv_extractor
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.gmm.options import BranchGmmOptions
from pylbv.systems.interfaces import Examples
from pylbv.systems.ivector.options import BranchSubspaceOptions, SubspaceOptions
from pylbv.systems.ivector.subspace import IvectorExtractor
from pylbv.systems.options import ClassifierOptions

UTTERANCE_COUNT, GAUSSIAN_COUNT, DIMENSIONS, RANK = 240, 16, 20, 30
LABEL_INDICES = np.arange(UTTERANCE_COUNT) % 12
LABELS = np.char.mod("l%02d", LABEL_INDICES)
BRANCHES = {f"l{index:02}": f"b{index // 2}" for index in range(12)}
SPEAKERS = np.arange(UTTERANCE_COUNT)


class Experiment:
    """LBV with `branch_start`, trained on utterances whose language shifts the means by `separation`."""

    def __init__(self, directory, branch_start, separation, seed=0):
        self.directory, generator = directory, np.random.default_rng(seed)
        shape = GAUSSIAN_COUNT, DIMENSIONS
        means, shifts = generator.normal(0, 2, shape), generator.normal(0, separation, (12, *shape))

        def draw_utterance(label_index):
            supervector = means + shifts[label_index] + generator.normal(0, 0.3, shape)
            return generator.normal(supervector[generator.integers(GAUSSIAN_COUNT, size=150)]).astype(np.float32)

        self.train, self.test = ([draw_utterance(index) for index in LABEL_INDICES] for _ in range(2))
        weights = np.full(GAUSSIAN_COUNT, 1 / GAUSSIAN_COUNT, np.float32)
        ubm = Gmm(weights, means.astype(np.float32), np.ones(shape, np.float32))
        utt2branch = {f"u{index:03}": BRANCHES[label] for index, label in enumerate(LABELS)}
        features = self.write_archive("features", self.train)
        gmms = train_branch_gmms(
            ubm, features, utt2branch, BranchGmmOptions(), branch_start, Checkpoints(directory / "gmms")
        )
        ubm_gmms = BranchGmms.of_ubm(ubm)
        statistics = self.write_archive("ubm", [ubm_gmms.statistics(frames)[0] for frames in self.train])
        options = SubspaceOptions(RANK, posterior_scale=1.0 if branch_start == "scratch" else 0.2)
        tv = train_tv_extractor(ubm, statistics, options, Checkpoints(directory / "tv"))
        pairs = zip(self.train, LABEL_INDICES // 2, strict=True)
        statistics = self.write_archive("branches", [gmms.statistics(frames)[branch] for frames, branch in pairs])
        self.lbv = train_branch_subspaces(
            gmms,
            tv,
            statistics,
            utt2branch,
            BranchSubspaceOptions(branch_start),
            None,
            Checkpoints(directory / "lbv"),
        )

    def write_archive(self, name, matrices):
        with ArchiveWriter(f"ark:{self.directory / name}.ark") as writer:
            for index, matrix in enumerate(matrices):
                writer.write(f"u{index:03}", matrix)
        return Accumulator(f"ark:{self.directory / name}.ark", ClusterOptions(), self.directory)

    def measure_accuracies(self):
        """Return the cross-validated and the test accuracy of the paper's SVMs and backend."""
        train, test = (extract_vectors(self.lbv, utterances) for utterances in (self.train, self.test))
        examples = Examples(train, LABELS, SPEAKERS, BRANCHES)
        classifier, held_out = train_classifier("svm", examples, ClassifierOptions(1.0, plain_classifier=True))
        options = BackendOptions(backend="lda", score_norm="none", plain_backend=True)
        trained = train_backend(held_out, classifier.columns, LABELS, SPEAKERS, options)
        test_scores = trained.backend.log_likelihoods(classifier.scores(test))
        return [np.mean(scores.argmax(axis=1) == LABEL_INDICES) for scores in (trained.held_out, test_scores)]


def extract_vectors(extractor, utterances):
    return extractor.vectors(np.stack([extractor.summarise(frames) for frames in utterances]))


def test_scratch_branches_cross_validate_at_chance_on_random_labels(tmp_path_factory):
    """Factors that are not length-normalised give 21%. The standard error on one corpus is 2 points."""
    experiments = (Experiment(tmp_path_factory.mktemp("random"), "scratch", 0, seed) for seed in range(3))
    cross_validated = np.mean([experiment.measure_accuracies()[0] for experiment in experiments])
    assert cross_validated == pytest.approx(1 / 12, abs=0.05)


def test_scratch_branches_train_a_backend_that_generalises(tmp_path):
    _, test = Experiment(tmp_path, "scratch", separation=0.11).measure_accuracies()
    assert test > 0.5


def test_default_branch_factors_have_the_same_length_in_training_and_test(tmp_path):
    experiment = Experiment(tmp_path, "tv", separation=0)
    save_model(tmp_path / "lbv.h5", experiment.lbv)
    extractor = load_model(tmp_path / "lbv.h5", IvectorExtractor).without_precomputed_tables()
    for utterances in (experiment.train, experiment.test, experiment.test[:1]):
        assert_allclose(np.linalg.norm(extract_vectors(extractor, utterances).reshape(-1, RANK), axis=1), 1, atol=1e-5)
    assert not extract_vectors(extractor, [np.empty((0, DIMENSIONS), np.float32)]).any()
