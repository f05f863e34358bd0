#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads
from pylbv.base.program import executable


@executable
class ValidateDataDir:
    """List all the problems of a data directory or an audio directory, or summarise its contents.

    Example: utils/validate_data_dir.py --training data/train
    """

    data_dir: Path = reads("the directory to check")
    training: bool = option(False, "require a language for every utterance")
    decode: bool = option(False, "also run the pipes and decode all the audio, instead of reading headers only")

    def run(self) -> None:
        from pylbv.data.experiment.summary import describe_sets
        from pylbv.data.tools.validation import validate_data_directory

        print(describe_sets([validate_data_directory(self.data_dir, self.training, self.decode)]))
