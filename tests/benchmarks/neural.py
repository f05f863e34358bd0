#!/usr/bin/env python3
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from whisper_peer import compute_whisper_logits, write_prompts

import pylbv
from pylbv.base.options import option, reads, writes
from pylbv.base.program import main
from pylbv.data.languages.tags import find_language
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.scores import read_scores, write_scores
from pylbv.errors import InputError
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.api import Recogniser
from pylbv.recogniser.model.effort import BUILT_IN_MODEL_PATH, apply_effort
from pylbv.systems.neural.cascade import Cascade
from pylbv.systems.neural.logits import find_logit_indices

ROW_FORMAT = "{:10}{:14}{:>6}{:>10}{:>12}{:>14}{:>16}{:>10}"


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Compare a neural model with Whisper's language ID, restricted to the languages that both have.

    Accuracy and mean confidence are over the clips of the model's languages, and `no speech` is a mistake. CPU seconds
    a clip run from audio files to answers, once the weights are loaded. Whisper's logits are kept for the next run.

    Example: OMP_NUM_THREADS=1 tests/benchmarks/neural.py exp/benchmark data/test --model exp/neural/model.h5
    """

    work: Path = writes("a directory for Whisper's logits")
    tests: tuple[Path, ...] = reads("data directories of whole recordings, with labels")
    model: Path = reads("a model.h5", BUILT_IN_MODEL_PATH)
    prompts: Path | None = reads("Asterisk's sounds directory, as a further test set", None)
    efforts: tuple[str, ...] = option(("fast", "normal", "best"), "the efforts to measure")
    float32: bool = option(False, "run the model's encoders in float32, to see what int8 costs")
    peer: str = option("openai/whisper-base", "a multilingual Whisper, run by transformers in bfloat16; or none")

    def run(self) -> None:
        recogniser, tests = pylbv.load(self.model), list(self.tests)
        if self.prompts:
            tests.append(self.work / "prompts")
            write_prompts(self.prompts, tests[-1])
        print(
            ROW_FORMAT.format(
                "set", "system", "clips", "accuracy", "confidence", "own rejected", "other rejected", "CPU s"
            )
        )
        for test in tests:
            directory = read_data_directory(test)
            truth = {key: find_model_language(label, recogniser.languages) for key, label in directory.utt2lang.items()}
            for effort in self.efforts:
                ours = Recogniser(
                    apply_effort(convert_to_float32(recogniser.model) if self.float32 else recogniser.model, effort)
                )
                report_metrics(test.name, effort, truth, *compute_predictions(ours, test))
            if self.peer != "none":
                report_metrics(
                    test.name,
                    Path(self.peer).name,
                    truth,
                    *self._compute_whisper_predictions(directory, recogniser.languages),
                )

    def _compute_whisper_predictions(self, directory, languages):
        cache_directory = self.work / Path(self.peer).name / directory.path.name
        timing = cache_directory.with_suffix(".seconds")
        if not timing.exists():
            table, seconds = compute_whisper_logits(self.peer, "bfloat16", directory)
            write_scores(cache_directory, table)
            timing.write_text(str(seconds))
        table = read_scores(str(cache_directory))
        logit_indices = find_logit_indices(languages, table.languages)
        posteriors = np.exp(compute_log_posteriors(table.values[:, logit_indices[logit_indices >= 0]]))
        names = np.array(languages)[logit_indices >= 0][posteriors.argmax(axis=1)]
        predictions = zip(names, posteriors.max(axis=1), [False] * len(names), strict=True)
        return dict(zip(table.utterances, predictions, strict=True)), float(timing.read_text())


def convert_to_float32(model):
    def convert_front_end(front_end):
        if isinstance(front_end, Cascade):
            return replace(front_end, members=tuple(map(convert_front_end, front_end.members)))
        return replace(front_end, encoder=replace(front_end.encoder, precision="float32"))

    return replace(model, front_ends=model.front_ends | {"neural": convert_front_end(model.front_ends["neural"])})


def find_model_language(label, languages):
    with suppress(InputError):
        return find_language(label, languages)
    return None


def compute_predictions(recogniser, test):
    front_end = recogniser.model.front_ends["neural"]
    for member in getattr(front_end, "members", [front_end])[: getattr(front_end, "max_stages", None)]:
        assert member.encoder.network  # loads it
    start = time.process_time()
    results = recogniser.identify([test])
    predictions = {result.name: (result.language, result.probability or 0, result.none_of_these) for result in results}
    return predictions, time.process_time() - start


def report_metrics(test, system, truth, predictions, seconds):
    in_set = [(predictions[key][0] == label, *predictions[key][1:]) for key, label in truth.items() if label]
    out_of_set = [predictions[key][2] for key, label in truth.items() if not label]
    cells = [f"{100 * mean:.1f}" for mean in np.mean(in_set, axis=0)] if in_set else [""] * 3
    rejected = f"{100 * np.mean(out_of_set):.1f}" if out_of_set else ""
    print(ROW_FORMAT.format(test, system, len(in_set), *cells, rejected, f"{seconds / len(truth):.3f}"), flush=True)


if __name__ == "__main__":
    main(Benchmark)
