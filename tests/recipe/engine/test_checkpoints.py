from dataclasses import dataclass
from pathlib import Path

import pytest

from pylbv.base.options import option, reads
from pylbv.recipe.resume.checkpoints import open_checkpoints


@dataclass(frozen=True)
class Trainer:
    data: Path = reads("the data")
    size: int = option(1, "a setting")


def run_trainer(step, fail_at=None):
    """Return the numbers of the iterations that `step` had to run."""
    iterations = []

    def update_state(state, number):
        if number == fail_at:
            raise KeyboardInterrupt
        iterations.append(number)
        return (*state, number)

    with open_checkpoints(step, step.data.with_name("model.h5")) as checkpoints:
        assert checkpoints.run_iterations("em", lambda: (0,), update_state, 4) == (0, 1, 2, 3, 4)
    return iterations


@pytest.fixture
def killed(tmp_path):
    step = Trainer(tmp_path / "data")
    step.data.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        run_trainer(step, fail_at=3)
    return step


def test_run_iterations_resumes_and_removes_checkpoints(killed, tmp_path):
    assert run_trainer(killed) == [3, 4]
    assert list(tmp_path.iterdir()) == [killed.data]


def test_open_checkpoints_restarts_after_changed_setting(killed):
    assert run_trainer(Trainer(killed.data, size=2)) == [1, 2, 3, 4]


def test_open_checkpoints_restarts_after_changed_input(killed):
    killed.data.write_text("newer")
    assert run_trainer(killed) == [1, 2, 3, 4]


def test_run_iterations_restarts_after_damaged_checkpoint(killed, tmp_path):
    (checkpoint,) = tmp_path.rglob("em.h5")
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    assert run_trainer(killed) == [1, 2, 3, 4]
