#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option


@executable
class Accumulate:
    """Accumulate one shard's statistics for an EM iteration on a cluster. Only the training steps call this.

    Example: steps/accumulate.py --shard 2/8 iteration.h5 scp:stats.scp accumulated.2.h5
    """

    iteration: Path = reads("the model and the utterances, as the trainer wrote them")
    archive: str = reads("rspecifier of the features or statistics")
    accumulated: Path = writes("this job's statistics")
    shard: Shard = declare_shard_option()

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.recipe.steps.accumulation import EmIterationTask

        task = load_model(self.iteration, EmIterationTask)
        save_model(self.accumulated, task.accumulate_shard(self.archive, self.shard))
