from pathlib import Path

import numpy as np
import pytest

import pylbv


@pytest.fixture(scope="session")
def recogniser(tiny_experiment):
    return pylbv.load(tiny_experiment / "model.h5")


@pytest.fixture(scope="session")
def tiny_model_directory():
    """Return the directory of a tiny open-set model, with its clips and their expected scores."""
    return Path(__file__).parent / "tiny_model"


@pytest.fixture
def synthesise_audio(tiny_corpus):
    """Return a function that generates new 8 kHz audio in one of the tiny corpus's languages."""
    generator = np.random.default_rng(7)
    return lambda language, seconds=2, pitch=1.0: tiny_corpus.babble(language, seconds, generator, pitch)
