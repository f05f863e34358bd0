import numpy as np
import pytest


@pytest.fixture(params=["smooth", "tied"])
def scores_and_labels(request):
    """Scores and labels of five unbalanced languages. The `tied` variant has rounded scores and constant rows."""
    generator = np.random.default_rng(0)
    labels = generator.choice(5, 300, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    scores = 2 * generator.normal(size=(300, 5)) + 3 * np.eye(5)[labels]
    if request.param == "tied":
        scores = scores.round()
        scores[:30] = 7
    return scores, labels
