#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class PrepareCommonvoice:
    """Create the data directories train, dev and test from a Common Voice download: 60, 20 and 20%, split by speaker.

    Example: local/prepare_commonvoice.py --locales "de nl sv-SE" cv-corpus-6.1 data
    """

    corpus: Path = reads("the directory that contains LOCALE/validated.tsv, or sps-corpus-*/ss-corpus-LOCALE.tsv")
    out_dir: Path = writes("the parent of the three data directories", form="data")
    locales: str = option("", "the locales to use; otherwise all")
    max_clips: int = option(2000, "maximum clips per locale, from as many speakers as possible", at_least=10)

    def run(self) -> None:
        from pylbv.data.corpora.commonvoice import prepare_common_voice

        prepare_common_voice(self.corpus, self.out_dir, self.locales.replace(",", " ").split(), self.max_clips)
