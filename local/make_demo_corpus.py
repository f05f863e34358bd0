#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.limits import get_core_limit
from pylbv.base.options import resource, writes
from pylbv.base.program import executable
from pylbv.data.corpora.options import SyntheticOptions


@executable
class MakeDemoCorpus:
    """Create a corpus of synthetic telephone speech with espeak-ng. The default sizes are the demo corpus's.

    Example: local/make_demo_corpus.py --train-speakers 50 --train-seconds 60 data/synthetic
    """

    out_dir: Path = writes("the directory for train/, dev/, test/ and audio/", files=("audio/*",))
    nj: int = resource(get_core_limit(), "recordings to synthesise in parallel", at_least=1)
    options: SyntheticOptions

    def run(self) -> None:
        from pylbv.data.corpora.synthetic import make_corpus

        make_corpus(self.out_dir, self.options, self.nj)
