"""The phone decoders as front ends: a chunk's features are its expected n-gram counts.

Their weights may not be redistributed. A model holds only a checksum, and they are loaded when first needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from pylbv.errors import InputError
from pylbv.systems.phones import lcrc, lcrc_files, sphinx
from pylbv.systems.phones.counts import create_empty_counts
from pylbv.systems.phones.options import BUT_DIRECTORIES, CountingOptions, PhoneOptions, check_decoder_available
from pylbv.systems.phones.pauses import shorten_pauses

_MIN_SPEECH_SECONDS = 0.1


@dataclass(frozen=True)
class ButDecoder:
    """A front end that counts phone n-grams with one of Brno University of Technology's (BUT's) recognisers."""

    system: str
    phnrec_dir: str
    checksum: str
    counting: CountingOptions
    is_timed: ClassVar[bool] = False
    rate: ClassVar[int] = lcrc.SAMPLE_RATE

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the n-gram count matrix of each of `chunks` of 8 kHz samples."""
        model = _load_but_model(self)
        return _count_chunk_ngrams(self, chunks, model.compute_posteriors, model.phones)

    def relocate_weights(self, phnrec_dir: Path) -> Self:
        """Return a copy that loads its weights from under `phnrec_dir`."""
        return replace(self, phnrec_dir=str(Path(phnrec_dir).absolute()))


@dataclass(frozen=True)
class SphinxDecoder:
    """A front end that counts English phone n-grams with pocketsphinx's acoustic model."""

    checksum: str
    counting: CountingOptions
    is_timed: ClassVar[bool] = False
    rate: ClassVar[int] = sphinx.SAMPLE_RATE

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the n-gram count matrix of each of `chunks` of 16 kHz samples."""
        _check_sphinx_model(self.checksum)
        return _count_chunk_ngrams(self, chunks, sphinx.compute_posteriors, sphinx.PHONES)


def load_phone_decoder(system: str, options: PhoneOptions) -> ButDecoder | SphinxDecoder:
    """Return the front end of the phone `system` under `options`, with the checksum of its weights."""
    check_decoder_available(system, options)
    if system not in BUT_DIRECTORIES:
        return SphinxDecoder(sphinx.compute_checksum(), options.counting)
    assert options.phnrec_dir
    model = lcrc_files.read_lcrc_model(options.phnrec_dir / BUT_DIRECTORIES[system])
    return ButDecoder(system, str(options.phnrec_dir.absolute()), lcrc_files.compute_checksum(model), options.counting)


def _count_chunk_ngrams(
    decoder: ButDecoder | SphinxDecoder, chunks: Sequence[np.ndarray], decode: Callable, phones: Sequence[str]
) -> list[np.ndarray]:
    """Return `decoder`'s count matrix of each of `chunks`, which `decode` maps to (T, P, S) posteriors of `phones`."""
    from pylbv.systems.phones.loop import count_phone_loop_ngrams

    def count_ngrams(samples: np.ndarray) -> np.ndarray:
        speech = shorten_pauses(samples, decoder.rate)
        if len(speech) < _MIN_SPEECH_SECONDS * decoder.rate:
            return create_empty_counts()
        return count_phone_loop_ngrams(decode(speech), phones, decoder.counting)

    return list(map(count_ngrams, chunks))


@cache
def _load_but_model(decoder: ButDecoder) -> lcrc.LcrcModel:
    """Read the weights of `decoder`, and check them against its checksum."""
    check_decoder_available(decoder.system, PhoneOptions(Path(decoder.phnrec_dir)))
    directory = Path(decoder.phnrec_dir, BUT_DIRECTORIES[decoder.system])
    model = lcrc_files.read_lcrc_model(directory)
    if lcrc_files.compute_checksum(model) != decoder.checksum:
        raise InputError(
            f"{directory} differs from the decoder that {decoder.system} was trained with; "
            "give --phnrec-dir a copy of that one, or train again"
        )
    return model


@cache
def _check_sphinx_model(checksum: str) -> None:
    """Raise an InputError unless pocketsphinx is installed and its English model has `checksum`."""
    check_decoder_available("phone_en", PhoneOptions())
    if sphinx.compute_checksum() != checksum:
        raise InputError(
            "pocketsphinx's English model differs from the one that phone_en was trained with; "
            "install the version used in training, or train again"
        )
