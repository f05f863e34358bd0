"""Subsystems whose input the user computed elsewhere: vectors, scores, or the output of a phone decoder."""

import re
import shlex
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, NamedTuple

from pylbv.base.options import option
from pylbv.base.specifiers import is_file_name, is_specifier, parse_rspecifier
from pylbv.errors import InputError
from pylbv.systems.phones.subsystem import TRAIN_NGRAM_WEIGHTS_COMMAND
from pylbv.systems.subsystem import FrontEndEntry, Subsystem

_NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_-]*"
_DATA_PLACEHOLDER = "{data}"


class ExternalSystem(NamedTuple):
    """The format and the source (a path, rspecifier or pipe) of one external system's input."""

    input_format: str  # `vectors`, `scores`, or a format of steps/count_ngrams.py
    source: str

    def resolve_source(self, data_directory: object) -> str:
        """Return `source` with {data} replaced by `data_directory`, which is shell-quoted in a pipe."""
        directory = str(data_directory)
        is_pipe = self.source.endswith("|")
        return self.source.replace(_DATA_PLACEHOLDER, shlex.quote(directory) if is_pipe else directory)

    def resolve_path(self, data_directory: object) -> Path | None:
        """Return the path that `source` names for `data_directory`, or None if it is a pipe."""
        source = self.resolve_source(data_directory)
        name = parse_rspecifier(source).name if is_specifier(source) else source
        return Path(name) if is_file_name(name) else None


@dataclass(frozen=True)
class ExternalOptions:
    """External systems, as "NAME=SOURCE ...". Each NAME is a system; {data} in SOURCE is each set's data directory."""

    vectors: str = option("", "vectors: an rspecifier, or text lines of an utterance and its numbers")
    vector_classifier: Literal["svm", "gaussian"] = option("gaussian", "the classifier of those vectors")
    scores: str = option("", "scores: TSV or CSV with a header, or an archive with a `languages` file beside it")
    phone_strings: str = option("", "phones in Kaldi's text form")
    phone_ctm: str = option("", "phones in CTM")
    phone_lattices: str = option("", "HTK lattices")
    phone_posteriors: str = option("", "frame posteriors in an archive")
    phone_htk_posteriors: str = option("", "frame posteriors in HTK files")

    @property
    def systems(self) -> dict[str, ExternalSystem]:
        """The external systems that these options declare, by name."""
        systems: dict[str, ExternalSystem] = {}
        for field in fields(self):
            if field.name not in _FORMAT_BY_OPTION:
                continue
            assignments = re.split(rf"(?:^|\s+)(?={_NAME_PATTERN}=)", getattr(self, field.name).strip())
            for assignment in filter(None, assignments):
                name, _, source = assignment.partition("=")
                if not (source and re.fullmatch(_NAME_PATTERN, name)) or name in systems:
                    raise InputError(
                        f"--{field.name.replace('_', '-')} has '{assignment}'; write NAME=SOURCE, where NAME is new, "
                        "starts with a letter, and has only letters, digits, - and _"
                    )
                systems[name] = ExternalSystem(_FORMAT_BY_OPTION[field.name], source)
        return systems

    def build_subsystem(self, name: str) -> Subsystem:
        """Return the registry entry for the external system `name`."""
        if self.systems[name].input_format in ("vectors", "scores"):
            return Subsystem(front_end=FrontEndEntry(name), classifier=self.vector_classifier)
        return Subsystem(front_end=FrontEndEntry(name), extractor=TRAIN_NGRAM_WEIGHTS_COMMAND, classifier="ngram")


_FORMAT_BY_OPTION = {
    "vectors": "vectors",
    "scores": "scores",
    "phone_strings": "text",
    "phone_ctm": "ctm",
    "phone_lattices": "htk-lattices",
    "phone_posteriors": "posteriors",
    "phone_htk_posteriors": "htk-posteriors",
}
