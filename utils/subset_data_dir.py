#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError


@executable
class SubsetDataDir:
    """Create a data directory of the utterances that meet all the given conditions.

    Example: utils/subset_data_dir.py --languages "czech slovak" --per-language 100 data/train data/small
    """

    data_dir: Path = reads("the directory to select from")
    out_dir: Path = writes("the new directory", form="data")
    utt_list: Path | None = reads("a file whose lines start with the utterances to keep", None)
    spk_list: Path | None = reads("a file whose lines start with the speakers to keep", None)
    languages: tuple[str, ...] = option((), "the languages to keep")
    per_language: int | None = option(None, "keep at most this many random utterances per language", at_least=1)
    seed: int = option(0, "the random seed")

    def run(self) -> None:
        from pylbv.base.tables import read_keys
        from pylbv.data.tools.bundle import Bundle
        from pylbv.data.tools.selection import sample_per_language, select_keys_by_value

        bundle = Bundle.read(self.data_dir)
        selected = set(bundle.utterances)
        if self.utt_list:
            ids = {key: key for key in bundle.utterances}
            selected &= select_keys_by_value(ids, read_keys(self.utt_list), "--utt-list")
        if self.spk_list:
            selected &= select_keys_by_value(bundle.tables["utt2spk"], read_keys(self.spk_list), "--spk-list")
        if self.languages:
            selected &= select_keys_by_value(bundle.tables.get("utt2lang", {}), self.languages, "--languages")
        if self.per_language:
            selected = set(sample_per_language(bundle, selected, self.per_language, self.seed))
        if not selected:
            raise InputError(f"no utterance of {self.data_dir} meets all the conditions; check the lists and languages")
        bundle.select_utterances(selected).write(self.out_dir)
