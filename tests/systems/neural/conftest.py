from dataclasses import replace

import numpy as np
import pytest

from pylbv.base.installation import ROOT
from pylbv.systems.neural.encoder import open_encoder
from pylbv.systems.neural.networks.whisper import Whisper
from pylbv.systems.neural.options import NeuralOptions

SKIP_REASON = "needs the neural extra: utils/set_up.sh neural"


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason=SKIP_REASON)


@pytest.fixture(scope="session")
def transformers(torch):
    return pytest.importorskip("transformers", reason=SKIP_REASON)


@pytest.fixture(scope="session")
def whisper_directory():
    """Return a small Whisper with random weights, whose tokens 11 to 15 are cs, en, hi, pl and ur."""
    return ROOT / "tests/released/whisper"


@pytest.fixture
def load_whisper(whisper_directory):
    """Return a function that loads a small Whisper anew, with the logits of tokens 11 and 12, and further `fields`."""

    def load_network(precision, directory=whisper_directory, gpu=False, **fields):
        fields = {"layers": (1, 2), "tokens": (11, 12), "precision": precision, "subsampling_layer": 2} | fields
        return Whisper(replace(open_encoder(NeuralOptions(str(directory))), **fields), directory, gpu)

    return load_network


@pytest.fixture
def sound():
    """16 kHz noise on the 16-bit scale, whose colour changes ten times a second."""

    def generate_sound(seconds, seed=0):
        generator, time = np.random.default_rng(seed), np.arange(round(16000 * seconds))
        tones = generator.uniform(0.1, 2, len(time) // 1600 + 1)[time // 1600]
        return (3000 * np.sin(tones * time) + generator.normal(0, 300, len(time))).astype(np.float32)

    return generate_sound
