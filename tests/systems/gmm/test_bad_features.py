import numpy as np
import pytest

from pylbv.errors import InputError
from pylbv.systems.gmm.mixture import BranchGmms, Gmm


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_statistics_rejects_features_that_would_overflow(value):
    gmms = BranchGmms.of_ubm(Gmm(np.ones(1), np.zeros((1, 2)), np.ones((1, 2))))
    with pytest.raises(InputError, match="compute them again"):
        gmms.statistics(np.float32([[0, value]]))
