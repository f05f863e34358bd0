"""Settings of the phonotactic subsystems."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pylbv.base.options import option, reads
from pylbv.errors import InputError

DecoderName = Literal["phone_cz", "phone_hu", "phone_ru", "phone_en"]
DecoderOutputFormat = Literal["text", "ctm", "htk-lattices", "posteriors", "htk-posteriors"]

BUT_DIRECTORIES = {f"phone_{code.lower()}": f"PHN_{code}_SPDAT_LCRC_N1500" for code in ("CZ", "HU", "RU")}
_PAUSE_PHONES = ("pau", "int", "spk", "sil", "SIL", "sp", "SPN", "NSN", "+SPN+", "+NSN+")


@dataclass(frozen=True)
class CountingOptions:
    """Counting phone n-grams."""

    ngram_order: int = option(3, "the longest n-grams", at_least=1, at_most=6)
    ngram_least_count: float = option(
        0.001, "pruning: n-grams that are expected less often in an utterance are dropped", at_least=1e-5, at_most=0.9
    )
    phone_acoustic_scale: float = option(
        0.12,
        "scale of log posteriors and lattices' acoustic scores; lower gives softer counts",
        at_least=0.01,
        at_most=2,
    )
    phone_entry_bonus: float = option(
        0.5, "added to a path's log weight for each phone that it takes from posteriors", at_least=-20, at_most=5
    )
    pause_phones: tuple[str, ...] = option(_PAUSE_PHONES, "the symbols of silence and noise, which all count as one")


@dataclass(frozen=True)
class PhoneOptions:
    """Phone decoders."""

    phnrec_dir: Path | None = reads("the directory that holds BUT's PHN_*_SPDAT_LCRC_N1500 directories", None)
    phone_list: Path | None = reads("the phones of your own posteriors, in the order of the columns", None)
    counting: CountingOptions = field(default_factory=CountingOptions)


@dataclass(frozen=True)
class NgramOptions:
    """Vectors of phone n-grams."""

    ngram_weighting: Literal["tfllr", "sqrt", "sqrt-tfllr", "auto", "plain"] = option(
        "auto",
        "frequencies over the root of their average, the roots of either, or whichever cross-validates best; "
        "plain is tfllr as published, where a vector keeps its length and all its entries",
    )
    ngram_vocabulary: int = option(
        100_000, "how many n-grams to keep, the most frequent in training", at_least=1, at_most=2_000_000
    )


def check_decoder_available(system: str, options: PhoneOptions) -> None:
    """Raise an InputError if `system` needs a phone decoder that is not installed or not under `options.phnrec_dir`."""
    if system == "phone_en" and not find_spec("pocketsphinx"):
        raise InputError(
            "phone_en needs pocketsphinx; run utils/set_up.sh phones in a checkout, or pip install pocketsphinx"
        )
    if system in BUT_DIRECTORIES:
        name = BUT_DIRECTORIES[system]
        remedy = f"give --phnrec-dir the directory that holds {name} (docs/method/phonotactic.md says where to get it)"
        if options.phnrec_dir is None:
            raise InputError(f"{system} needs a decoder from BUT; {remedy}, or use phone_en, which needs no download")
        if not (options.phnrec_dir / name).is_dir():
            raise InputError(f"{system}: there is no {options.phnrec_dir / name}; {remedy}")
