"""Tabulate the held-out accuracy of the built-in model, beside the raw logits of the same encoders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import langcodes
import numpy as np

from egs.world.held_out import ABSENT, Dataset, find_targets
from egs.world.views import CROP_SECONDS
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.cascade import CascadePooling, list_encoder_spans
from pylbv.systems.neural.logits import find_logit_indices
from pylbv.systems.neural.pooling import LOGITS

_SYSTEMS = "logits 1", "fast", "logits 2", "normal", "best"
_CONFIDENT = 0.9
_WIDELY_SPOKEN, _MIN_CLIPS = 50e6, 10


def format_report(
    data: Dataset,
    extractor: CascadePooling,
    languages: Sequence[str],
    efforts: Sequence[np.ndarray],
    log_priors: np.ndarray,
) -> str:
    """Return the tables for the (n, K) held-out scores of `data` at the three `efforts`, under `log_priors`."""
    indices = find_logit_indices(languages, extractor.members[0].codes)
    first, second = (
        np.where(indices >= 0, data.vectors[:, spans[LOGITS]][:, indices], ABSENT)
        for _, spans in list_encoder_spans(extractor)
    )
    fast, normal, best = (scores + log_priors for scores in efforts)
    posteriors = np.exp([compute_log_posteriors(scores) for scores in (first, fast, second, normal, best)])
    predictions, confidences = np.array(languages)[posteriors.argmax(axis=2)], posteriors.max(axis=2)
    # Nynorsk and Bokmål are written standards, so either is right for Norwegian speech.
    is_right = np.strings.replace(predictions, "nno", "nob") == np.strings.replace(data.labels, "nno", "nob")
    targets = find_targets(data.labels, languages, efforts[0])
    corpora, kinds, crop_seconds = map(data.get_column, ("corpus", "kind", "crop_seconds"))
    is_scored = data.is_whole & (targets >= 0)
    is_tuning = is_scored & data.is_development

    def format_accuracy(system: int, rows: np.ndarray) -> str:
        return f"{100 * is_right[system, rows].mean():.1f}"

    def format_confidence(system: int, rows: np.ndarray) -> str:
        return f"{100 * confidences[system, rows].mean():.1f}"

    def format_confident_errors(system: int, rows: np.ndarray) -> str:
        is_confident = rows & (confidences[system] >= _CONFIDENT)
        return f"{(~is_right[system, is_confident]).sum()}/{is_confident.sum()}"

    def format_table(title: str, groups: dict[str, np.ndarray], format_cell: Callable[..., str]) -> Iterator[str]:
        """Yield a table with a line for each of `groups` of rows. `best` is shown only where its encoder has run."""
        yield f"\n{title}\n{'clips':>38}" + "".join(f"{name:>10}" for name in _SYSTEMS)
        for name, rows in groups.items():
            if rows.any():
                systems = range(len(_SYSTEMS) - (not is_tuning[rows].all()))
                yield f"{name:32}{rows.sum():6}" + "".join(f"{format_cell(system, rows):>10}" for system in systems)

    def split_by_corpus(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {corpus: rows & (corpora == corpus) for corpus in np.unique(corpora).tolist()}

    clip_counts = Counter(data.labels[is_tuning].tolist())
    widely_spoken = {
        language: is_tuning & (data.labels == language)
        for language, count in sorted(clip_counts.items())
        if count >= _MIN_CLIPS and langcodes.get(language).prefer_macrolanguage().speaking_population() > _WIDELY_SPOKEN
    }
    crops = {f"{seconds:g} s": data.is_development & (crop_seconds == seconds) for seconds in CROP_SECONDS}
    crops |= {"telephone crops": data.is_development & (kinds == "telephone"), "whole": is_tuning}
    is_unknown = data.is_whole & ~np.isin(data.labels, languages)
    by_language = {language: is_scored & (data.labels == language) for language in languages}
    tables = [
        ("Right, in Whisper's languages", split_by_corpus(is_scored & (indices[targets] >= 0)), format_accuracy),
        ("Right, in other languages", split_by_corpus(is_scored & (indices[targets] < 0)), format_accuracy),
        ("Mean confidence, in languages that the model lacks", split_by_corpus(is_unknown), format_confidence),
        ("Right, in widely spoken languages of --dev", widely_spoken, format_accuracy),
        ("Right, by duration in --dev", crops, format_accuracy),
        ("Mean confidence, by duration in --dev", crops, format_confidence),
        (f"Wrong answers among those of {_CONFIDENT:.0%} or more, in --dev", crops, format_confident_errors),
        ("Right, by language, in all corpora", by_language, format_accuracy),
    ]
    lines = ["Percentages for clips with detected speech, from heads that were not trained on the clip's corpus."]
    lines += [line for table in tables for line in format_table(*table)]
    lines.append(f"\nNo held-out clips: {' '.join(name for name, rows in by_language.items() if not rows.any())}\n")
    return "\n".join(lines)
