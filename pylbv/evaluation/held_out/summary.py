"""The cross-validation section of the report, and the text summary that a run prints last."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from statistics import median

from pylbv.base.tables import read_table
from pylbv.data.languages.branches import assign_branches
from pylbv.data.readers.scores import ScoreTable
from pylbv.errors import format_truncated_list
from pylbv.evaluation.held_out.scores import LabelledData
from pylbv.evaluation.key import Key
from pylbv.evaluation.matched_key import match_key
from pylbv.evaluation.report.details import Details, SystemSummaries, build_details
from pylbv.evaluation.report.formatting import format_counts, format_cross_validated_accuracy, format_recording_count
from pylbv.metrics.options import EvaluationOptions
from pylbv.metrics.summary import ALL_CONDITIONS, evaluate_conditions

_MIN_MINUTES_PER_LANGUAGE = 60  # the papers used tens of hours
_LOW_ACCURACY_THRESHOLD = 0.9
_MAX_LISTED_LANGUAGES = 3
_MAX_LISTED_SUSPECTS = 10


def evaluate_held_out_scores(
    tables: Mapping[str, ScoreTable], data: LabelledData, branch_map: Path | None, options: EvaluationOptions
) -> tuple[SystemSummaries, Details]:
    """Return the metrics and report details of each system's held-out `tables` on the development set of `data`.

    A language with one speaker is excluded, since that speaker cannot be held out.
    """
    final_table = list(tables.values())[-1]
    language_speaker_pairs = {(data.utt2target[key], data.utt2spk[key]) for key in final_table.utterances}
    speaker_counts = Counter(language for language, _ in language_speaker_pairs)
    scored = set(final_table.utterances).intersection(data.development_utterances)
    utt2target = {key: data.utt2target[key] for key in scored if speaker_counts[data.utt2target[key]] > 1}
    branches = assign_branches(final_table.languages, branch_map, required=()) if branch_map else {}
    matched_key = match_key(Key(utt2target, data.utt2spk), final_table.languages, branches)
    systems = {
        name: evaluate_conditions(matched_key.select_scores(table, name), matched_key.truth, options)
        for name, table in tables.items()
        if utt2target
    }
    caveats = []
    single_speaker_languages = [language for language in final_table.languages if speaker_counts[language] == 1]
    if single_speaker_languages:
        caveats.append(
            f"Not measured: {format_truncated_list(single_speaker_languages)}. Cross-validation needs two or more "
            "speakers per language."
        )
    unscored_count = len(data.development_utterances) - len(scored)
    if unscored_count:
        caveats.append(f"Not counted: {unscored_count:,} of the utterances, which had no speech or could not be read.")
    return systems, build_details("cross-validation", matched_key, systems) | {"limits": caveats}


def format_data_size_warning(systems: Collection[str], data_directory: Path) -> str:
    """Return a warning if the training set under `data_directory` is too small for tv or lbv, and otherwise "".

    There is no warning if `systems` has neither of them, or has the neural system, whose encoder compensates.
    """
    ivector_systems = [name for name in systems if name in ("tv", "lbv")]
    if not ivector_systems or "neural" in systems:
        return ""
    train_directory = data_directory / "train"
    utt2target, utt2dur = read_table(train_directory / "utt2target"), read_table(train_directory / "utt2dur")
    if len(utt2dur) < len(utt2target) / 2:  # the durations of pipes are unknown
        return ""
    mean_seconds = sum(map(float, utt2dur.values())) / len(utt2dur)
    seconds_by_target = dict.fromkeys(utt2target.values(), 0.0)
    for utterance, target in utt2target.items():
        seconds_by_target[target] += float(utt2dur.get(utterance, mean_seconds))
    minutes = median(seconds_by_target.values()) / 60
    if minutes >= _MIN_MINUTES_PER_LANGUAGE:
        return ""
    amount = f"{minutes:.0f} minutes" if minutes >= 1.5 else f"{60 * minutes:.0f} seconds"
    requirement = "" if (train_directory / "audio" / "wav.scp").exists() else ", given the audio"
    return (
        f"About {amount} per language is too little data for {' and '.join(ivector_systems)}, as training from scratch "
        f"needs hours. A pretrained encoder is far more accurate{requirement}: use `pylbv train DATA -o model.h5`, "
        "or --systems neural."
    )


def format_summary_lines(details: Details) -> Iterator[str]:
    """Yield the lines of summary.txt from the cross-validation's `details`: accuracy, suspect labels and advice."""
    yield f"Cross-validated accuracy: {format_cross_validated_accuracy(details)}"
    if details["results"]:
        yield f"  on {format_counts(details['results'][details['final']][ALL_CONDITIONS], 0)}"
        languages = list(_format_low_accuracy_languages(details["confusion"]))[:_MAX_LISTED_LANGUAGES]
        if languages:
            yield f"  Lowest accuracy: {', '.join(languages)}"
    yield from (f"  {caveat}" for caveat in details["limits"])
    suspects = details["mislabelled"]
    yield f"Probably mislabelled: {format_recording_count(suspects)}"
    for row in suspects[:_MAX_LISTED_SUSPECTS]:
        path = row["path"] if row["path"].isprintable() else ascii(row["path"])
        location = f" at {format_truncated_list(row['where'].split(', '), 3)}" if row["where"] else ""
        yield f"  {path}{location}: labelled {row['label']}, predicted {row['sounds_like']}"
    if len(suspects) > _MAX_LISTED_SUSPECTS:
        yield f"  and {len(suspects) - _MAX_LISTED_SUSPECTS:,} more, which the report lists"
    if details["advice"]:
        yield from ("", details["advice"])


def _format_low_accuracy_languages(matrix: Details) -> Iterator[str]:
    """Yield each low-accuracy language of the confusion `matrix` with its most frequent confusion, lowest first."""
    classes, counts = matrix["classes"], matrix["counts"]
    accuracies = {row: row_counts[row] / sum(row_counts) for row, row_counts in enumerate(counts) if sum(row_counts)}
    for row in sorted(accuracies, key=accuracies.__getitem__):
        if accuracies[row] < _LOW_ACCURACY_THRESHOLD:
            other_columns = (column for column in range(len(classes)) if column != row)
            confused_class = classes[max(other_columns, key=counts[row].__getitem__)]
            yield f"{classes[row]} {accuracies[row]:.0%} (confused with {confused_class})"
