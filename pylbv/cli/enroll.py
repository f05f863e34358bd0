"""`pylbv enroll`."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import pylbv
from pylbv.base.options import declare_force_option, option, reads, reads_any, writes
from pylbv.errors import InputError, format_truncated_list
from pylbv.recogniser.options import ModelOptions, declare_allow_pipes_option, split_model_argument


@dataclass(frozen=True, kw_only=True)
class Enroll:
    """Add languages or speech to a model, or drop languages, without the audio that it was trained on.

    Name a model.h5 first, or leave it out to start from the built-in model.
    Speech in a language that the model has is added to that language, which adapts the model to your recordings.
    Give a few minutes of each language, from as many speakers as you can.

    Example: pylbv enroll exp/model.h5 welsh_clips/ --language welsh --drop "thai lao" -o new.h5
    """

    data: tuple[Path, ...] = reads_any(
        "[MODEL], then data directories, manifests, or directories with a subdirectory for each language"
    )
    output: Path | None = writes("the new model", None, form="model")
    language: str | None = option(None, "all of DATA, which may then be files too, is this language")
    replace: bool = option(False, "discard the model's earlier speech in DATA's languages")
    drop: str = option("", 'languages to remove, such as "thai lao"')
    branch_map: Path | None = reads("lines `language branch`, for languages that the built-in map lacks", None)
    allow_pipes: bool = declare_allow_pipes_option()
    force: bool = declare_force_option()
    model: ModelOptions

    def run(self) -> None:
        if self.output is None or self.output.is_dir():
            raise InputError("name the new model's file with -o, as in -o new.h5")
        for part in ("backends", "systems"):  # their searches belong in a recipe's log
            logging.getLogger(f"pylbv.{part}").setLevel(logging.WARNING)
        path, data = split_model_argument(self.data)
        old = pylbv.load(path, **asdict(self.model))
        new = old.enroll(
            data,
            language=self.language,
            replace=self.replace,
            drop=self.drop,
            branch_map=self.branch_map,
            allow_pipes=self.allow_pipes,
        )
        new.save(self.output, force=self.force)
        print(f"{self.output} has {len(new.languages)} languages: {format_truncated_list(new.languages, 30)}")
