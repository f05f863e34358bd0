"""Stage 0: check the user's data, and write the clean tables that every later stage reads."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from pylbv.base.safety import check_outside_inputs, sync_directory
from pylbv.base.tables import format_list, format_table
from pylbv.data.experiment.augmentation import format_augmented_id, list_perturbations
from pylbv.data.experiment.checks import raise_problems, report_unreadable
from pylbv.data.experiment.corpus import Corpus, build_corpus
from pylbv.data.experiment.datasets import DataSet, load_set, select_sets
from pylbv.data.experiment.options import DataOptions, DataRequirements, name_sets
from pylbv.data.experiment.probing import Header, ProbeResult, make_paths_absolute, probe_directory
from pylbv.data.grouping.fingerprints import FingerprintCache
from pylbv.data.grouping.speakers import assign_speaker_groups
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

_HEADERS_FILE_NAME = "headers.json"
_FINGERPRINTS_FILE_NAME = "sketches.json"
_DEFAULT_SECONDS = 30  # the assumed duration of an utterance from a pipe


def prepare_data(
    output_directory: Path, options: DataOptions, needs: DataRequirements, dry_run: bool
) -> tuple[list[DataSet], dict[Path, str | None]]:
    """Check the data in `options`, and write its tables to `output_directory` unless `dry_run` is set.

    Return the sets and each changed file's text (None if it is removed).
    """
    if options.train is None:
        raise InputError("no training data; give --train DIR")
    paths = name_sets(options)
    subdirectories = [output_directory / name for name in (*paths, "train_all", "backend_train")]
    check_outside_inputs(output_directory, list(paths.values()), subdirectories)
    problems: list[str] = []
    loaded = []
    for name, path in paths.items():
        dataset = load_set(name, path, options, needs.audio, problems, _read_cached_headers(output_directory / name))
        report_unreadable(dataset.directory, dataset.probe.errors, options.max_bad_share, problems)
        loaded.append(dataset)
    corpus = build_corpus(loaded, options, needs, problems)
    texts: dict[str, str] = {}
    for dataset in corpus.sets if needs.waveforms and not problems else ():
        texts |= _format_waveform_files(dataset, output_directory, options.max_bad_share, problems)
    raise_problems(problems)

    signatures = {path: text for dataset in corpus.sets for path, text in dataset.probe.file_signatures.items()}
    cache = FingerprintCache(_read_cache(output_directory / _FINGERPRINTS_FILE_NAME), signatures)
    assign_speaker_groups(corpus.sets, cache)
    texts |= _format_combined_files(corpus, options) | {_FINGERPRINTS_FILE_NAME: json.dumps(cache.used, sort_keys=True)}
    for dataset in corpus.sets:
        texts |= {f"{dataset.name}/{name}": text for name, text in _format_set_files(dataset).items()}
    is_new, maps = not output_directory.exists(), [path for path in (options.branch_map, options.target_map) if path]
    changed = sync_directory(output_directory, texts, maps, dry_run)
    if changed and not is_new:
        log.info("%s: %s", "Would change" if dry_run else "Changed", format_truncated_list(changed, 6))
    return corpus.sets, {output_directory.absolute() / name: texts.get(name) for name in changed}


def _read_cache(path: Path) -> dict:
    """Return the JSON object that the previous run wrote to `path`, or an empty one."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}


def _read_cached_headers(set_directory: Path) -> dict[str, Header]:
    return {text: Header(*values) for text, values in _read_cache(set_directory / _HEADERS_FILE_NAME).items()}


def _prefix_keys[Value](prefix: str, table: Mapping[str, Value]) -> Mapping[str, Value]:
    return {prefix + key: value for key, value in table.items()} if prefix else table


def _format_set_files(dataset: DataSet) -> dict[str, str]:
    """Return the text of each file of `dataset`, by path relative to the set's directory."""
    directory, probe, prefix = dataset.directory, dataset.probe, dataset.prefix
    tables = {
        "utt2spk": dataset.speaker_groups or directory.utt2spk,
        "utt2lang": directory.utt2lang,
        "utt2target": dataset.utt2target,
        "utt2dur": {key: f"{seconds:.3f}" for key, seconds in probe.seconds.items()},
    }
    texts = {f"audio/{name}": text for name, text in _format_source_files(directory, probe, prefix).items()}
    texts["utterances"] = format_list(prefix + key for key in directory.utterances)
    texts[_HEADERS_FILE_NAME] = json.dumps(probe.headers)
    if dataset.role == "test":
        tables["utt2condition"] = dataset.conditions
    else:
        texts["developing"] = format_list(prefix + key for key in dataset.development)
    return texts | {name: format_table(_prefix_keys(prefix, table)) for name, table in tables.items()}


def _format_source_files(directory: DataDirectory, probe: ProbeResult, prefix: str) -> dict[str, str]:
    """Return the non-empty audio or feature tables of `directory`, with `prefix` before utterance ids, and `stamps`."""
    used = {segment.recording for segment in directory.segments.values()}
    segmented = {name: source for name, source in directory.recordings.items() if name in used}
    tables: dict[str, Mapping[str, object]] = {
        "wav.scp": segmented if used else _prefix_keys(prefix, directory.recordings),
        "segments": _prefix_keys(prefix, directory.segments),
        "feats.scp": _prefix_keys(prefix, directory.features),
        "vad.scp": _prefix_keys(prefix, directory.vad),
    }
    texts = {name: format_table(table) for name, table in tables.items() if table}
    return texts | {"stamps": format_table(probe.file_signatures)}


def _format_waveform_files(
    dataset: DataSet, output_directory: Path, max_bad_fraction: float, problems: list[str]
) -> dict[str, str]:
    """Return the audio tables of `dataset`, whose features are precomputed, for front ends that need samples."""
    directory, probe, subdirectory = dataset.directory, dataset.probe, f"{dataset.name}/waveforms"
    if directory.features:
        audio = make_paths_absolute(read_data_directory(directory.path, problems), problems)
        missing = sorted(directory.features.keys() - set(audio.utterances if audio.recordings else ()))
        if missing:
            problems.append(
                f"{directory.path}: phone decoders and encoders need audio, and no wav.scp gives that of "
                f"{format_truncated_list(missing, 3)}; add it, or leave those systems out"
            )
            return {}
        directory = audio.select_audio(directory.features)
        probe = probe_directory(directory, _read_cached_headers(output_directory / subdirectory))
        report_unreadable(directory, probe.errors, max_bad_fraction, problems)
    texts = _format_source_files(directory, probe, dataset.prefix) | {_HEADERS_FILE_NAME: json.dumps(probe.headers)}
    return {f"{subdirectory}/{name}": text for name, text in texts.items()}


def _format_combined_files(corpus: Corpus, options: DataOptions) -> dict[str, str]:
    """Return the text of each file that spans several sets of `corpus`, such as train_all/utt2lang, by path."""
    train, tables = corpus.sets[0], defaultdict[str, dict[str, str]](dict)
    to_augment, perturbations = _select_utterances_to_augment(train, options.augment_below_hours), list_perturbations()
    # Every possible copy is labelled, so these tables do not depend on which of them each front end makes.
    copies = {format_augmented_id(key, perturbation): key for key in to_augment for perturbation in perturbations}
    labels = tables["train_all/utt2lang"] = {copy: train.directory.utt2lang[key] for copy, key in copies.items()}
    tables["train_all/utt2spk"] = {copy: train.speaker_groups[key] for copy, key in copies.items()}
    tables["train_all/utt2class"] = labels if options.background_anchors else labels | train.directory.utt2lang
    for dataset in select_sets(corpus.sets, "train", "background", "dev"):
        parts = {
            "backend_train/utt2target": dataset.development,
            "backend_train/utt2spk": {key: dataset.speaker_groups[key] for key in dataset.development},
            "backend_train/utt2lang": dataset.directory.utt2lang,
            "backend_train/shared": dataset.training_overlap,
        }
        if dataset.role != "dev":
            parts |= {"train_all/utt2lang": dataset.directory.utt2lang, "train_all/utt2spk": dataset.speaker_groups}
        for name, part in parts.items():
            tables[name].update(_prefix_keys(dataset.prefix, part))
    if options.target_map:
        tables["lang2target"] = corpus.lang2target
    if corpus.branches is not None:
        branches = tables["lang2branch"] = corpus.branches
        tables["train_all/utt2branch"] = {key: branches[label] for key, label in labels.items() if label in branches}
    lists = {"targets": format_list(corpus.targets), "train_all/to_augment": format_list(to_augment)}
    return {name: format_table(table) for name, table in tables.items()} | lists


def _select_utterances_to_augment(train: DataSet, below_hours: float) -> list[str]:
    """Return the readable utterances of `train` in languages with less than `below_hours` of audio."""
    labels, seconds = train.directory.utt2lang, Counter[str]()
    for utterance, language in labels.items():
        seconds[language] += round(train.probe.seconds.get(utterance, _DEFAULT_SECONDS))
    scarce = (key for key, language in labels.items() if seconds[language] < 3600 * below_hours)
    return [key for key in scarce if key not in train.probe.errors] if train.directory.recordings else []
