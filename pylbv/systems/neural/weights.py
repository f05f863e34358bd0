"""An encoder's files, in a directory or on Hugging Face. A model stores their source and checksum, not the files."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pylbv.errors import InputError, format_truncated_list
from pylbv.systems.neural.hub import compute_checksum, fetch_file, find_default_revision

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")  # transformers 5 saves the latter
_FAMILIES = ("whisper", "wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio", "unispeech-sat")
_TOKEN_FILES = ("generation_config.json", "added_tokens.json", "tokenizer.json", "tokenizer_config.json")


@dataclass(frozen=True)
class Weights:
    source: str  # a Hugging Face name, or an absolute path
    revision: str | None  # the hub's commit; None for a directory
    checksum: str

    def ensure_directory(self) -> Path:
        """Return the directory of the verified weights. Files that are intact in the cache need no network."""
        directory = self._ensure_files()
        if compute_checksum(list_tensor_files(directory)) != self.checksum:
            remedy = "delete it and run `pylbv download`" if self.revision else "give --encoder the directory that does"
            raise InputError(f"{directory} does not hold the weights that this model was trained with; {remedy}")
        return directory

    def relocate_weights(self, directory: Path) -> Weights:
        """Return these weights in `directory`, or in its subdirectory of the encoder's name if it holds encoders."""
        subdirectory = directory / Path(self.source).name
        if subdirectory.is_dir() or (not (directory / "config.json").exists() and any(directory.glob("*/config.json"))):
            directory = subdirectory
        return Weights(str(directory.absolute()), None, self.checksum)

    def read_language_tokens(self) -> dict[str, int]:
        """Return the token id of each of Whisper's language codes, from the generation config or the tokenizer."""
        for file in filter(None, map(self._find_file, _TOKEN_FILES)):
            content = read_json(file)
            token_ids = content.get("lang_to_id") or content  # added_tokens.json is itself such a table
            token_ids |= {token["content"]: token["id"] for token in content.get("added_tokens", [])}
            token_ids |= {token["content"]: key for key, token in content.get("added_tokens_decoder", {}).items()}
            languages = {name[2:-2]: int(token_ids[name]) for name in token_ids if re.fullmatch(r"<\|\w{2,3}\|>", name)}
            if languages or "lang_to_id" in content:
                return languages
        return {}

    def _find_file(self, *filenames: str) -> Path | None:
        """Return the first of `filenames` that exists, downloading it for a hub model, or None."""
        if self.revision:
            return fetch_file(self.source, self.revision, filenames)
        return next(filter(Path.exists, map(Path(self.source).joinpath, filenames)), None)

    def _require_file(self, *filenames: str) -> Path:
        file = self._find_file(*filenames)
        if file is None:
            problem = f"has no {filenames[0]}" if self.revision or Path(self.source).exists() else "does not exist"
            raise InputError(f"{self.source} {problem}; give --encoder a directory with all of its files")
        return file

    def _ensure_files(self) -> Path:
        """Return the directory with every file that the encoder needs. The config is checked before any weights."""
        config_file = self._require_file("config.json")
        family, directory = read_json(config_file).get("model_type"), config_file.parent
        if family not in _FAMILIES:
            raise InputError(
                f"--encoder {self.source} is a model of type '{family}'; give one of {format_truncated_list(_FAMILIES)}"
            )
        if family != "whisper":
            self._require_file(*PROCESSOR_FILES)
        else:
            self._find_file(*_TOKEN_FILES)  # which training on the same weights will need, perhaps offline
        file = self._find_file("model.safetensors", "model.safetensors.index.json")
        if file and file.suffix == ".json":
            for shard in sorted(set(read_json(file).get("weight_map", {}).values())):
                self._require_file(shard)
        if not list_tensor_files(directory):
            raise InputError(
                f"{self.source} has no model.safetensors; give --encoder a directory, a name or a name@revision that "
                "has one. pytorch_model.bin is a pickle and is never read: transformers' save_pretrained converts it"
            )
        return directory


def find_weights(source: str) -> tuple[Weights, Path]:
    """Return the weights and the directory of `source`: a directory, a Hugging Face name or `name@revision`."""
    weights = Weights(str(Path(source).absolute()), None, "")
    if not Path(source).is_dir():
        name, _, revision = source.partition("@")
        config_file = Weights(name, revision or find_default_revision(name), "")._require_file("config.json")
        weights = Weights(name, config_file.parent.name, "")
    directory = weights._ensure_files()
    return replace(weights, checksum=compute_checksum(list_tensor_files(directory))), directory


def list_tensor_files(directory: Path) -> list[Path]:
    """Return the safetensors file of `directory`, or its shards in order."""
    return sorted([*directory.glob("model.safetensors"), *directory.glob("model-*.safetensors")])


def read_json(file: Path) -> dict[str, Any]:
    """Return the JSON object in `file`."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{file} cannot be read ({error}); give --encoder an intact copy of the model") from None
