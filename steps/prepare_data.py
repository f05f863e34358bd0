#!/usr/bin/env python3
import gc
from pathlib import Path

from pylbv.base.options import option, resource, writes
from pylbv.base.program import executable
from pylbv.data.experiment.options import DataOptions, DataRequirements

if __name__ == "__main__":
    gc.disable()  # the tables have no reference cycles, and garbage collection would take a quarter of the time


@executable
class PrepareData:
    """Check an experiment's data, list all its problems at once, and write clean tables for the later stages.

    Only files whose content differs are written.

    Example: steps/prepare_data.py --train data/train --test "data/test data/other" exp/data
    """

    out_dir: Path = writes("the directory for the prepared sets")
    need_audio: bool = option(True, "check the audio or features; if false, a directory needs only its labels")
    need_branches: bool = option(False, "check the branch map, and write each language's and utterance's branch")
    need_own_ids: bool = option(False, "reject an id that occurs in two sets, instead of renaming one")
    need_waveforms: bool = option(False, "with --input-features, check the audio too, and list it in SET/waveforms")
    dry_run: bool = resource(False, "check and report, but write nothing")
    changes: Path | None = writes("a file to append to: each path that changed, or would, and its fingerprint", None)
    data: DataOptions

    def run(self) -> None:
        from pylbv.data.experiment.preparation import prepare_data
        from pylbv.data.experiment.summary import describe_sets
        from pylbv.recipe.resume.records import ABSENT, fingerprint_content

        requirements = DataRequirements(self.need_audio, self.need_branches, self.need_own_ids, self.need_waveforms)
        sets, changed = prepare_data(self.out_dir, self.data, requirements, self.dry_run)
        if self.changes:
            with self.changes.open("a", encoding="utf-8") as stream:
                for path, text in changed.items():
                    fingerprint = ABSENT if text is None else fingerprint_content(text.encode())
                    print(path, fingerprint, sep="\t", file=stream)
        print(describe_sets(sets))
