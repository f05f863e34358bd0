"""Train the backends and the fusion for each configuration of the study, and evaluate them on the test set."""

import logging
from typing import NamedTuple

import numpy as np

from pylbv.backends.options import BackendName, BackendOptions, ScoreNorm
from pylbv.backends.tables import apply_to_table
from pylbv.fusion.development import DevelopmentSet, join_score_tables
from pylbv.metrics.detection import Trials
from pylbv.metrics.identification import compute_cmxe

log = logging.getLogger(__name__)

PAPER_BACKENDS: tuple[BackendName, ...] = ("gb", "gmb", "dgb")
PAPER_FILTER_FRACTION = 0.09  # 1,200 of the paper's 13,269 development segments


class Configuration(NamedTuple):
    """The backend options that the study varies. The field names are the first columns of results.tsv."""

    backend: BackendName
    score_norm: ScoreNorm = "none"
    mixture_size: int = 2
    filter_share: float = 0.0


class Result(NamedTuple):
    """The metrics of one system in one configuration."""

    eer: float  # percent
    cmxe: float  # bits


class Study:
    """The results on `test` of backend configurations trained on `development`, computed on demand and cached."""

    def __init__(self, development: DevelopmentSet, test: DevelopmentSet, test_name: str) -> None:
        self.development, self.test, self.test_name = development, test, test_name
        self.systems = [*development.tables, "fused"]
        self.target_scores = development.compute_target_scores()
        self.results: dict[Configuration, dict[str, Result]] = {}

    def filter_development_set(self, fraction: float) -> DevelopmentSet:
        """Return the development set without the `fraction` of its segments that have the highest target scores."""
        return self.development.filter_highest_scores(self.target_scores, fraction)

    def compute_result(self, configuration: Configuration, system: str = "fused") -> Result:
        """Return the test metrics of `system` in `configuration`, which is trained and evaluated on first use."""
        if configuration not in self.results:
            self.results[configuration] = self._evaluate_configuration(configuration)
            message = "%s, norm %s, mixture size %d, filtered %.2f: EER %.2f%%, Cmxe %.3f"
            log.info(message, *configuration, *self.results[configuration]["fused"])
        return self.results[configuration][system]

    def _evaluate_configuration(self, configuration: Configuration) -> dict[str, Result]:
        """Train the backends and the fusion in `configuration`, and return each system's and the fusion's metrics."""
        options = BackendOptions(
            backend=configuration.backend,
            score_norm=configuration.score_norm,
            backend_mixture_size=configuration.mixture_size,
            plain_backend=self.development.unregularised,
        )
        trained = self.filter_development_set(configuration.filter_share).train_backends_and_fusion(options)
        outputs = {name: apply_to_table(backend, self.test.tables[name]) for name, backend in trained.backends.items()}
        scores = join_score_tables(outputs, list(self.test.utt2target), trained.fusion.languages)
        labels = np.array([trained.fusion.languages.index(target) for target in self.test.utt2target.values()])
        fusion_inputs = {system: {system: values} for system, values in scores.items()} | {"fused": scores}
        results = {}
        for system, inputs in fusion_inputs.items():
            fused = trained.fusion.log_likelihoods(inputs, self.test.frames)
            results[system] = Result(100 * Trials(fused, labels).roc.compute_eer(), compute_cmxe(fused, labels))
        return results

    def format_eer_table(self) -> str:
        """Return the paper's Table 1: each system's EER by backend, without and with ZT-norm and filtering."""
        columns = {backend.upper(): Configuration(backend) for backend in PAPER_BACKENDS}
        for backend in PAPER_BACKENDS:
            columns[f"{backend.upper()}*"] = Configuration(backend, "zt", filter_share=PAPER_FILTER_FRACTION)
        width = max(map(len, self.systems))
        lines = [
            f"EER % on {self.test_name}; * with ZT-norm and filtering",
            " " * width + "".join(f"{heading:>8}" for heading in columns),
        ]
        for system in self.systems:
            cells = [f"{self.compute_result(configuration, system).eer:8.2f}" for configuration in columns.values()]
            lines.append(f"{system:{width}}" + "".join(cells))
        return "\n".join(lines) + "\n"

    def format_result_rows(self) -> list[list[str]]:
        """Return the header of results.tsv, and a row for each result that has been computed."""
        return [[*Configuration._fields, "system", "eer_percent", "cmxe"]] + [
            [*map(str, configuration), system, f"{result.eer:.3f}", f"{result.cmxe:.4f}"]
            for configuration, results in self.results.items()
            for system, result in results.items()
        ]
