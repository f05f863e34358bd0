"""Read one of BUT's PHN_*_SPDAT_LCRC_N1500 model directories."""

import configparser
from hashlib import blake2b
from pathlib import Path

import numpy as np

from pylbv.base.tables import read_text
from pylbv.errors import InputError
from pylbv.systems.phones.lcrc import BAND_COUNT, CONTEXT_FRAMES, SAMPLE_RATE, STATES_PER_PHONE, LcrcModel, Mlp

_REQUIRED_SETTINGS = {
    ("source", "sample_freq"): SAMPLE_RATE,
    ("melbanks", "nbanks"): BAND_COUNT,
    ("posteriors", "length"): 2 * CONTEXT_FRAMES - 1,
}


def read_lcrc_model(directory: Path) -> LcrcModel:
    """Read and validate the BUT recogniser in `directory`."""
    try:
        config = configparser.ConfigParser(interpolation=None, strict=False)
        config.read_string(read_text(directory / "config"))
        for (section, key), value in _REQUIRED_SETTINGS.items():
            if config.getint(section, key) != value:
                raise ValueError(f"its {key} is not {value}")
        phones = tuple(read_text(directory / "dicts" / "phonemes").split())
        windows = [read_text(directory / "windows" / f"band{side}.window").split() for side in (0, 1)]
        networks = (_read_mlp(directory, name) for name in ("band0", "band1", "merger"))
        model = LcrcModel(phones, np.array(windows, np.float32), *networks)
        _check_sizes(model)
    except (OSError, ValueError, IndexError, ZeroDivisionError, configparser.Error) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"{directory} is not a complete BUT decoder for 8 kHz speech ({reason}); copy it again"
        ) from None
    return model


def compute_checksum(model: LcrcModel) -> str:
    """Return a hash of the phones and parameters of `model`, which is the same for its text and binary forms."""
    digest = blake2b(" ".join(model.phones).encode() + model.windows.tobytes(), digest_size=8)
    for mlp in (model.left, model.right, model.merger):
        for array in vars(mlp).values():
            digest.update(array.tobytes())
    return digest.hexdigest()


def _read_mlp(directory: Path, name: str) -> Mlp:
    """Read the network `name` in `directory`, from its binary file if there is one, or else its text files."""
    binary_path = directory / "weights" / f"{name}.nbin"
    if binary_path.exists():
        return _read_binary_mlp(binary_path)
    hidden_weights, output_weights, *biases = _read_text_vectors(binary_path.with_suffix(".weights"), 4)
    hidden_count, output_count = map(len, biases)
    weights = hidden_weights.reshape(hidden_count, -1), output_weights.reshape(output_count, hidden_count)
    return Mlp(*weights, *biases, *_read_text_vectors(directory / "norms" / f"{name}.norms", 2))


def _read_binary_mlp(path: Path) -> Mlp:
    """Read the .nbin file at `path`: four sizes, then `Mlp`'s arrays in order, each axis padded to a multiple of 4."""
    data = path.read_bytes()
    _, inputs, hidden, outputs = np.frombuffer(data, "<i4", 4).tolist()
    shapes = [(hidden, inputs), (outputs, hidden), (hidden,), (outputs,), (inputs,), (inputs,)]
    padded = [[size + -size % 4 for size in shape] for shape in shapes]
    ends = np.cumsum([np.prod(shape) for shape in padded])
    if len(data) != 16 + 4 * ends[-1]:
        raise ValueError(f"{path.name} has {len(data)} bytes, expected {16 + 4 * ends[-1]}")
    parts = np.split(np.frombuffer(data, "<f4", offset=16), ends[:-1])
    arrays = (part.reshape(padded_shape) for part, padded_shape in zip(parts, padded, strict=True))
    return Mlp(*(array[*map(slice, shape)].astype(np.float32) for array, shape in zip(arrays, shapes, strict=True)))


def _read_text_vectors(path: Path, count: int) -> list[np.ndarray]:
    """Read the `count` vectors in the text file `path`. Each is a keyword that ends in `vec`, a length, and values."""
    words, blocks, position = read_text(path).split(), [], 0
    while position < len(words):
        start, position = position + 2, position + 2 + int(words[position + 1])
        if not start < position <= len(words):
            raise ValueError(f"{path.name} is truncated")
        blocks.append(np.array(words[start:position], np.float32))
    if len(blocks) != count:
        raise ValueError(f"{path.name} has {len(blocks)} blocks")
    return blocks


def _check_sizes(model: LcrcModel) -> None:
    """Raise a ValueError unless the networks, windows and phone list of `model` have consistent sizes."""
    left, right, merger = mlps = model.left, model.right, model.merger
    if not (
        model.windows.shape == (2, CONTEXT_FRAMES)
        and all(len(mlp.input_mean) == len(mlp.input_scale) == mlp.hidden_weights.shape[1] for mlp in mlps)
        and len(left.input_mean) == len(right.input_mean)
        and len(left.input_mean) % BAND_COUNT == 0
        and len(merger.input_mean) == len(left.output_biases) + len(right.output_biases)
        and len(merger.output_biases) == STATES_PER_PHONE * (len(model.phones) + 1)
    ):
        raise ValueError("the sizes of its networks, windows and phone list do not agree")
