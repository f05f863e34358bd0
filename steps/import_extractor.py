#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable


@executable
class ImportExtractor:
    """Import a trained i-vector extractor instead of running train_tv.py.

    Example: steps/import_extractor.py other/model.h5 extractor.h5
    """

    source: Path = reads("an i-vector extractor, a packed model with the system tv, or Kaldi's final.ie")
    extractor: Path = writes("the i-vector extractor")
    ubm: Path | None = reads("for a final.ie, Kaldi's UBM that it was trained with; else the final.ubm beside it", None)

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.recipe.pretrained import read_extractor

        save_model(self.extractor, read_extractor(self.source, self.ubm))
