"""Train every system's backend and then their fusion, on score tables that are joined by utterance and language.

The backends paper's filtering removes the development segments with the highest fused target scores. These probably
come from speakers in the classifiers' training data, and make a backend overconfident.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from pylbv.backends.backend import Backend
from pylbv.backends.options import BackendOptions
from pylbv.backends.tables import apply_to_table, extend_target_map
from pylbv.backends.training import TrainedBackend, train_backend
from pylbv.base.tables import read_table
from pylbv.data.readers.scores import ScoreTable, read_scores
from pylbv.errors import InputError, format_truncated_list
from pylbv.fusion.fusion import Fusion, train_fusion
from pylbv.metrics.detection import compute_detection_llrs

log = logging.getLogger(__name__)


def read_system_scores(names: Sequence[str], sources: Sequence[str]) -> dict[str, ScoreTable]:
    """Read one score table from each of `sources`, keyed by the corresponding system in `names`."""
    if len(names) != len(sources) or len(set(names)) != len(names):
        raise InputError(
            f"{len(sources)} score files are given for the systems '{' '.join(names)}'; "
            "give each file a unique name in --systems, in the same order"
        )
    return {name: read_scores(source) for name, source in zip(names, sources, strict=True)}


def join_score_tables(
    tables: Mapping[str, ScoreTable], utterances: Sequence[str], languages: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return each of `tables` as an array of `utterances` by `languages`, with NaN rows for missing utterances."""
    joined = {}
    for system, table in tables.items():
        missing = [language for language in languages if language not in table.languages]
        if missing:
            raise InputError(
                f"{system} has no column for {format_truncated_list(missing)}; pass its scores through a backend first"
            )
        available = set(table.utterances)
        rows = [row for row, utterance in enumerate(utterances) if utterance in available]
        joined[system] = np.full((len(utterances), len(languages)), np.nan)
        joined[system][rows] = table.select([utterances[row] for row in rows], languages).values
    return joined


def read_frame_counts(path: Path | None, utterances: Sequence[str]) -> np.ndarray | None:
    """Read the voiced frame counts of `utterances` from `path`: NaN for a missing one, and None without a `path`."""
    if path is None:
        return None
    table = read_table(path)
    invalid = [utterance for utterance, count in table.items() if not count.isdecimal()]
    if invalid:
        raise InputError(
            f"{path}: {invalid[0]} has the count '{table[invalid[0]]}'; give a whole number of 10 ms frames"
        )
    if table and utterances and table.keys().isdisjoint(utterances):
        raise InputError(
            f"{path} lists none of the utterances {format_truncated_list(utterances, 3)}; "
            "give the table of their data set"
        )
    return np.array([float(table.get(utterance, "nan")) for utterance in utterances])


def compute_filter_mask(
    scores: np.ndarray, labels: np.ndarray, fraction: float, unregularised: bool = False
) -> np.ndarray:
    """Return an (n,) mask that is false for the `fraction` of segments with the highest target `scores`.

    Each language in `labels` keeps at least two segments and, unless `unregularised`, half of its segments.
    """
    is_removable = np.zeros(len(labels), bool)
    order = np.argsort(-scores, kind="stable")
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        max_removed = min(count if unregularised else count // 2, max(count - 2, 0))
        language_rows = order[labels[order] == label]
        is_removable[language_rows[:max_removed]] = True
    is_kept = np.ones(len(labels), bool)
    candidates = order[is_removable[order]]
    is_kept[candidates[: round(fraction * len(labels))]] = False
    return is_kept


@dataclass(frozen=True)
class TrainedSystems:
    """The backends of all systems, and their fusion."""

    backends: dict[str, Backend]
    fusion: Fusion
    held_out: np.ndarray  # (development utterances, languages): the fusion's output for its training scores


@dataclass(frozen=True)
class DevelopmentSet:
    """The systems' scores and the labels on which backends and their fusion are trained."""

    tables: Mapping[str, ScoreTable]  # the scores of each system
    utt2target: Mapping[str, str]
    utt2spk: Mapping[str, str]
    frames: np.ndarray | None = None  # voiced frame counts, in the order of utt2target
    target_map: Mapping[str, str] | None = None
    unregularised: bool = False  # as published: FoCal's fusion, of the backends' outputs for their training data

    @classmethod
    def from_files(
        cls,
        tables: Mapping[str, ScoreTable],
        labels_path: Path,
        speakers_path: Path | None,
        frames_path: Path | None = None,
        target_map_path: Path | None = None,
        unregularised: bool = False,
    ) -> DevelopmentSet:
        """Label the scores in `tables` from the files utt2target, utt2spk, utt2num_frames and a target map."""
        utt2target = read_table(labels_path)
        utt2spk = read_table(speakers_path) if speakers_path else {utterance: utterance for utterance in utt2target}
        missing = [utterance for utterance in utt2target if utterance not in utt2spk]
        if missing:
            raise InputError(
                f"{speakers_path} has no speaker for {format_truncated_list(missing)}; add a line for each"
            )
        frames = read_frame_counts(frames_path, list(utt2target))
        target_map = read_table(target_map_path) if target_map_path else None
        return cls(tables, utt2target, utt2spk, frames, target_map, unregularised)

    @property
    def labels(self) -> np.ndarray:
        """(n,) the index of each utterance's target among the sorted targets."""
        return np.unique(list(self.utt2target.values()), return_inverse=True)[1]

    def train_backends_and_fusion(self, options: BackendOptions | Mapping[str, BackendOptions]) -> TrainedSystems:
        """Train all backends and their fusion, with one set of `options` for all systems or a set for each."""
        backends, held_out = {}, {}
        for system in self.tables:
            system_options = options if isinstance(options, BackendOptions) else options[system]
            trained, held_out[system] = self.train_backend(system, system_options)
            backends[system] = trained.backend
            if self.unregularised:
                held_out[system] = apply_to_table(trained.backend, self.tables[system])
        return TrainedSystems(backends, *replace(self, tables=held_out).train_fusion())

    def train_backend(self, system: str, options: BackendOptions, seed: int = 0) -> tuple[TrainedBackend, ScoreTable]:
        """Train the backend of `system` with `options` and `seed`; return it and its held-out log-likelihoods."""
        table = self._select_labelled_rows(system)
        labels = [self.utt2target[utterance] for utterance in table.utterances]
        speakers = [self.utt2spk[utterance] for utterance in table.utterances]
        target_map = extend_target_map(table.languages, sorted(set(labels)), self.target_map)
        trained = train_backend(table.values, table.languages, labels, speakers, options, target_map, seed)
        return trained, ScoreTable(table.utterances, list(trained.backend.targets), trained.held_out)

    def train_fusion(self) -> tuple[Fusion, np.ndarray]:
        """Train the fusion of `tables`, which must hold log-likelihoods; return it and its output for them."""
        targets = list(self.utt2target.values())
        languages = sorted(set(targets))
        tables = {system: self._select_labelled_rows(system) for system in self.tables}
        scores = join_score_tables(tables, list(self.utt2target), languages)
        speakers = [self.utt2spk[utterance] for utterance in self.utt2target]
        fusion = train_fusion(scores, languages, targets, self.frames, speakers, self.unregularised)
        return fusion, fusion.log_likelihoods(scores, self.frames)

    def compute_target_scores(self) -> np.ndarray:
        """Return the (n,) fused LLRs of the true targets. The fast Gaussian backend suffices for a ranking."""
        options = BackendOptions(backend="gb", score_norm="none", plain_backend=self.unregularised)
        llrs = compute_detection_llrs(self.train_backends_and_fusion(options).held_out)
        return llrs[np.arange(len(llrs)), self.labels]

    def filter_highest_scores(self, scores: np.ndarray, fraction: float) -> DevelopmentSet:
        """Return a copy without the `fraction` of utterances that have the highest target `scores`."""
        return self.select_utterances(compute_filter_mask(scores, self.labels, fraction, self.unregularised))

    def select_utterances(self, is_kept: Sequence[bool] | np.ndarray) -> DevelopmentSet:
        """Return a copy with the utterances in the (n,) mask `is_kept`."""
        utt2target = dict(compress(self.utt2target.items(), is_kept))
        frames = None if self.frames is None else self.frames[np.asarray(is_kept, bool)]
        return replace(self, utt2target=utt2target, frames=frames)

    def _select_labelled_rows(self, system: str) -> ScoreTable:
        """Return the scores of `system` for the labelled utterances, with the rows and the columns sorted.

        An utterance without speech may lack scores, but a target with no scored utterance raises InputError.
        """
        table = self.tables[system]
        scored, unscored = self.utt2target.keys() & table.utterances, sorted(self.utt2target.keys() - table.utterances)
        unscored_targets = sorted(set(self.utt2target.values()) - {self.utt2target[utterance] for utterance in scored})
        if unscored_targets:
            raise InputError(
                f"{system} has scores for no development utterance of {format_truncated_list(unscored_targets)}; "
                "check that its ids match those of the labels, and that these utterances contain speech"
            )
        if unscored:
            message = "%s has no scores for %d development utterances: %s"
            log.info(message, system, len(unscored), format_truncated_list(unscored))
        return table.select(sorted(scored), sorted(table.languages))
