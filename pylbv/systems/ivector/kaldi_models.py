"""Kaldi's final.dubm, final.ubm and final.ie, in binary or text: tokens such as <WEIGHTS>, each before its value."""

import codecs
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from pylbv.base.files import replace_atomically
from pylbv.base.model_file import load_model
from pylbv.errors import InputError
from pylbv.kaldi import codec
from pylbv.kaldi.pipes import open_file
from pylbv.systems.gmm.mixture import Gmm
from pylbv.systems.ivector.kaldi_extractor import FullGmm, KaldiExtractor, KaldiSubspace
from pylbv.systems.ivector.subspace import IvectorExtractor

_DAMAGED_MESSAGE = "the file is damaged; copy it again"
_MIN_WEIGHT = 1e-30  # Kaldi allows a weight of zero, which has no logarithm
_MAX_MAGNITUDE = 1e12  # no trained model comes near this, and products of larger values overflow float32
_DESCRIPTION_BY_TOKEN = {
    "<DiagGMM>": "a diagonal GMM (final.dubm)",
    "<FullGMM>": "a full-covariance GMM (final.ubm)",
    "<IvectorExtractor>": "an i-vector extractor (final.ie)",
}


def read_kaldi_gmm(path: Path) -> Gmm | FullGmm:
    """Read the Kaldi diagonal (final.dubm) or full-covariance (final.ubm) GMM at `path`."""
    with _open_model(path) as reader:
        opening_token = reader.read_opening_token("<DiagGMM>", "<FullGMM>")
        if reader.expect_token("<GCONSTS>", "<WEIGHTS>") == "<GCONSTS>":
            reader.read_array(1, require_finite=False)  # they are recomputed from the other parameters
            reader.expect_token("<WEIGHTS>")
        weights = reader.read_array(1)
        _check_intact(
            weights.size > 0 and weights.min() >= 0 and weights.max() > 0, "the weights are not probabilities"
        )
        reader.expect_token("<MEANS_INVVARS>" if opening_token == "<DiagGMM>" else "<MEANS_INVCOVARS>")
        scaled_means = reader.read_array(2)
        _check_intact(len(scaled_means) == len(weights), f"it has {len(weights)} weights but {len(scaled_means)} means")
        read_remainder = _read_diagonal_gmm if opening_token == "<DiagGMM>" else _read_full_gmm
        return read_remainder(reader, np.maximum(weights, _MIN_WEIGHT), scaled_means)


def read_kaldi_subspace(path: Path) -> KaldiSubspace:
    """Read the Kaldi i-vector extractor (final.ie) at `path`."""
    with _open_model(path) as reader:
        gaussian_count = _read_extractor_header(reader)
        projections = _read_stacked(lambda: _to_float32(reader.read_array(2)), gaussian_count)
        reader.expect_token("<SigmaInv>")
        precisions = reader.read_precisions(*projections.shape[:2])
        reader.expect_token("<IvectorOffset>")
        prior_offset = reader.read_number()
        _check_intact(abs(prior_offset) < _MAX_MAGNITUDE, f"the prior offset {prior_offset:g} is out of range")
        reader.expect_token("</IvectorExtractor>")
        return KaldiSubspace(projections, precisions, prior_offset)


def read_kaldi_subspace_shape(path: Path) -> tuple[int, ...]:
    """Return the (Gaussians, dimensions, rank) of the final.ie at `path`, reading only the start of the file."""
    with _open_model(path) as reader:
        return _read_extractor_header(reader), *reader.read_array(2).shape


def load_tv_extractor(path: Path) -> IvectorExtractor:
    """Load the extractor.h5 at `path` to initialise LBV, diagonalising it if it was imported from Kaldi."""
    stored = load_model(path, object)
    return stored.to_diagonal() if isinstance(stored, KaldiExtractor) else load_model(path, IvectorExtractor)


def write_kaldi_gmm(path: Path, gmm: Gmm, binary: bool = True) -> None:
    """Write `gmm` to `path` as a `binary` or text final.dubm, which has no acoustic scale."""
    projection, dimensions = gmm.unscaled.projection, gmm.means.shape[1]
    fields = {  # Kaldi stores the rows of our projection
        "<GCONSTS>": projection[0],
        "<WEIGHTS>": gmm.weights,
        "<MEANS_INVVARS>": projection[1 : 1 + dimensions].T,
        "<INV_VARS>": -2 * projection[1 + dimensions :].T,
    }
    body = b"".join(
        f"{token} ".encode()
        + codec.encode_array(array.astype(np.float32), not binary).removeprefix(codec.BINARY_MARKER)
        for token, array in fields.items()
    )
    template = codec.BINARY_MARKER + b"<DiagGMM> %b</DiagGMM> " if binary else b"<DiagGMM>\n%b</DiagGMM>\n"
    with replace_atomically(path) as partial_path:
        partial_path.write_bytes(template % body)


class _ModelReader:
    """Reads the tokens and values of a binary or text Kaldi model from a stream."""

    def __init__(self, stream: BufferedReader) -> None:
        self._stream = stream
        self._binary = codec.read_binary_marker(stream)

    def read_opening_token(self, *expected: str) -> str:
        """Return the first token, or raise an error that names the file's type if it is not one of `expected`."""
        token = self._read_token()
        if token not in expected:
            found = _DESCRIPTION_BY_TOKEN.get(token, "no Kaldi model that pylbv reads")
            raise InputError(f"it holds {found}; give {' or '.join(_DESCRIPTION_BY_TOKEN[name] for name in expected)}")
        return token

    def expect_token(self, *expected: str) -> str:
        """Return the next token, which must be one of `expected`."""
        token = self._read_token()
        _check_intact(token in expected, f"{expected[0]} is missing")
        return token

    def read_gaussian_count(self) -> int:
        """Read a positive integer."""
        gaussian_count = self.read_number("<i")
        _check_intact(gaussian_count >= 1 and gaussian_count.is_integer(), f"it claims {gaussian_count:g} Gaussians")
        return int(gaussian_count)

    def read_number(self, struct_format: str = "<d") -> float:
        """Read a scalar, which in a binary file has `struct_format`."""
        if self._binary:
            size = struct.calcsize(struct_format)
            data = codec.read_exactly(self._stream, 1 + size)
            _check_intact(data[0] == size, "a number is missing")
            return float(struct.unpack(struct_format, data[1:])[0])
        return float(codec.parse_numbers([codec.read_word(self._stream)], np.float64)[0])

    def read_array(self, ndim: int, require_finite: bool = True) -> np.ndarray:
        """Read a float64 array of `ndim` axes. A packed symmetric matrix is read as a vector."""
        if self._binary:
            array = codec.read_binary_array(self._stream).astype(np.float64, copy=False)
        else:
            rows = codec.read_text_rows(self._stream)
            if ndim == 1:
                array = codec.parse_numbers([word for row in rows for word in row], np.float64)
            else:
                array = codec.parse_matrix(rows, np.float64)
        _check_intact(array.ndim == ndim, f"an array has {array.ndim} axes, expected {ndim}")
        _check_intact(not require_finite or np.isfinite(array).all(), "it holds NaN or infinity")
        return array

    def read_precisions(self, gaussian_count: int, dimensions: int) -> np.ndarray:
        """Read `gaussian_count` packed positive definite matrices, each `dimensions` square, as a (C, D, D) array."""
        triangles = _read_stacked(lambda: self.read_array(1), gaussian_count)
        _check_intact(triangles.shape[1] == dimensions * (dimensions + 1) // 2, "means and covariances differ in size")
        rows, columns = np.tril_indices(dimensions)
        precisions = np.empty((gaussian_count, dimensions, dimensions))
        precisions[:, rows, columns] = precisions[:, columns, rows] = triangles
        _to_float32(np.linalg.cholesky(precisions))  # raises unless they are positive definite
        return precisions

    def _read_token(self) -> str:
        return codec.read_word(self._stream).removeprefix(codecs.BOM_UTF8).decode(errors="replace")


@contextmanager
def _open_model(path: Path) -> Iterator[_ModelReader]:
    """Yield a reader of the Kaldi model at `path`, and prefix its errors with the path."""
    with open_file(path) as stream, np.errstate(all="ignore"):
        try:
            yield _ModelReader(stream)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except np.linalg.LinAlgError:
            raise InputError(f"{path}: a covariance is not positive definite, so {_DAMAGED_MESSAGE}") from None


def _read_extractor_header(reader: _ModelReader) -> int:
    """Advance `reader` to the projection matrices <M> of a final.ie, and return their number."""
    reader.read_opening_token("<IvectorExtractor>")
    reader.expect_token("<w>")
    if reader.read_array(2).size:
        raise InputError(
            "this extractor has weight projections, which pylbv does not support; train it with "
            "--use-weights=false, or run Kaldi's ivector-extract and give pylbv the vectors"
        )
    reader.expect_token("<w_vec>")
    reader.read_array(1)  # the i-vectors do not depend on these weights
    reader.expect_token("<M>")
    return reader.read_gaussian_count()


def _read_diagonal_gmm(reader: _ModelReader, weights: np.ndarray, scaled_means: np.ndarray) -> Gmm:
    """Read the rest of a final.dubm, after its `weights` and `scaled_means` (means times precisions)."""
    reader.expect_token("<INV_VARS>")
    precisions = reader.read_array(2)
    _check_intact(
        precisions.shape == scaled_means.shape,
        f"the variances have shape {precisions.shape}, expected {scaled_means.shape}",
    )
    _check_intact(_to_float32(precisions).min() > 0, "a variance is not positive")
    reader.expect_token("</DiagGMM>")
    return Gmm(_to_float32(weights), _to_float32(scaled_means / precisions), _to_float32(1 / precisions))


def _read_full_gmm(reader: _ModelReader, weights: np.ndarray, scaled_means: np.ndarray) -> FullGmm:
    """Read the rest of a final.ubm, after its `weights` and `scaled_means` (precisions times means)."""
    reader.expect_token("<INV_COVARS>")
    precisions = reader.read_precisions(*scaled_means.shape)
    reader.expect_token("</FullGMM>")
    means = np.linalg.solve(precisions, scaled_means[..., None])[..., 0]
    return FullGmm(_to_float32(weights), _to_float32(means), precisions)


def _read_stacked(read_array: Callable[[], np.ndarray], gaussian_count: int) -> np.ndarray:
    """Call `read_array` `gaussian_count` times, and stack the arrays, which must have one shape."""
    arrays = [read_array() for _ in range(gaussian_count)]  # so memory follows the file, whatever the count claims
    _check_intact(arrays[0].size > 0 and len({array.shape for array in arrays}) == 1, "the Gaussians differ in size")
    return np.stack(arrays)


def _to_float32(array: np.ndarray) -> np.ndarray:
    """Convert `array` to float32, rejecting NaN and values whose products would overflow."""
    _check_intact((abs(array) < _MAX_MAGNITUDE).all(), f"it holds values of magnitude {_MAX_MAGNITUDE:g} or more")
    return array.astype(np.float32)


def _check_intact(condition: bool | np.bool, problem: str) -> None:
    """Raise an InputError that reports `problem` as file damage, unless `condition` holds."""
    if not condition:
        raise InputError(f"{problem}, so {_DAMAGED_MESSAGE}")
