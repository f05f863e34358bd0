"""Decisions on live calls, and the cost of following a stream, with the built-in model.

usage: calls.py decisions|cost DATA_DIR [EFFORT]

Each clip is one call, through 8 kHz mu-law. It is undecided if it ends before `decide` answers. Calls are decided under
20 random sets of five candidate languages, and weighted so that a third are in other languages. The speakers (videos)
alternate between a tuning half, on which to choose the test's constants, and a held-out half.

`cost` joins clips of one language into streams of three minutes, and pushes them in packets of 20 ms.
"""

import io
import sys
import time
from collections import Counter
from itertools import tee
from pathlib import Path

import numpy as np
import soundfile

import pylbv
from pylbv.audio.channels import Splitter
from pylbv.audio.raw import RawDecoder, RawFormat
from pylbv.data.languages.tags import find_languages
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.recogniser.identification.incremental import StreamScorer
from pylbv.recogniser.identification.sequential import SequentialTest

RATE, RAW_FORMAT, PACKET_BYTES = 8000, "mulaw:8000", 160
SET_COUNT, MIN_CANDIDATE_CLIPS = 20, 9
MAX_ERRORS = (0.02, 0.05, 0.1)
STREAM_COUNT, STREAM_SECONDS = 3, 180
NORWEGIAN = {"nn": "nb", "no": "nb"}


def read_calls(directory):
    """Return each utterance of `directory` as 8 kHz mu-law bytes, by id."""
    calls = {}
    for key, blocks in read_utterances(list_directory_utterances(directory), RATE):
        file = io.BytesIO()
        soundfile.write(file, np.clip(np.concatenate(list(blocks)) / 32768, -1, 1), RATE, "ULAW", format="RAW")
        calls[key] = file.getvalue()
    return calls


def iterate_looks(model, data):
    """Yield the evidence at each look of the call `data`, as `decide` computes it when it is polled continuously."""
    samples = 32768 * RawDecoder(RawFormat.parse(RAW_FORMAT)).decode(data)
    splitter, scorer = Splitter(RATE, model.rates), StreamScorer(model)
    for start in range(0, len(samples), RATE // 10):
        scorer.push(splitter.push(samples[start : start + RATE // 10]))
        look = scorer.score_next_look()
        if look:
            yield look


def draw_candidate_sets(labels):
    """Return random sets of five of the languages that have enough of the clips' `labels`."""
    frequent = sorted(label for label, count in Counter(labels).items() if count >= MIN_CANDIDATE_CLIPS)
    generator = np.random.default_rng(0)
    return [generator.choice(frequent, 5, replace=False).tolist() for _ in range(SET_COUNT)]


def run_test(model, candidates, looks):
    """Return the decision, or None, at each of MAX_ERRORS. It reads no more of `looks` than the strictest needs."""
    test = SequentialTest(model, dict.fromkeys(candidates, 1 / len(candidates)), "call", None)
    for look in looks:
        test.add_look(look)
        if test.get_decision(min(MAX_ERRORS)):
            break
    return list(map(test.get_decision, MAX_ERRORS))


def format_outcomes(outcomes):
    """Return the weighted statistics of `outcomes`, which are (is a candidate, seconds or infinity, is wrong)."""
    is_candidate, seconds, is_wrong = map(np.array, zip(*outcomes, strict=True))
    weights = np.where(is_candidate, 2 / is_candidate.sum(), 1 / (~is_candidate).sum())
    is_decided = np.isfinite(seconds)
    figures = [100 * np.average(is_decided, weights=weights)]
    for rows in is_decided, is_decided & is_candidate, is_decided & ~is_candidate:
        figures.append(100 * np.average(is_wrong[rows], weights=weights[rows]))
    figures += list(np.quantile(seconds[is_decided], [0.5, 0.9], weights=weights[is_decided], method="inverted_cdf"))
    return "\t".join(f"{figure:.1f}" for figure in figures)


def measure_decisions(recogniser, directory, calls):
    model, speakers = recogniser.model, sorted(set(directory.utt2spk.values()))
    labels = {
        key: find_languages(NORWEGIAN.get(tag, tag), model.languages)[0] for key, tag in directory.utt2lang.items()
    }
    candidate_sets, outcomes = draw_candidate_sets(labels.values()), {}
    for key, data in calls.items():
        half = ("tuning", "held out")[speakers.index(directory.utt2spk[key]) % 2]
        for candidates, looks in zip(candidate_sets, tee(iterate_looks(model, data), SET_COUNT), strict=True):
            expected = labels[key] if labels[key] in candidates else "none of these"
            for max_error, decision in zip(MAX_ERRORS, run_test(model, candidates, looks), strict=True):
                outcome = (decision.seconds, decision.answer != expected) if decision else (np.inf, False)
                outcomes.setdefault((half, max_error), []).append((labels[key] in candidates, *outcome))
    print("half\tmax_error\tdecided %\twrong %\tof candidates %\tof others %\tmedian s\t90th percentile s")
    for (half, max_error), rows in sorted(outcomes.items()):
        print(half, max_error, format_outcomes(rows), sep="\t")


def follow_stream(recogniser, data, is_polled):
    """Return the CPU seconds per second of the stream `data`, and the wall and CPU milliseconds of each push."""
    stream, latencies = recogniser.stream(raw_format=RAW_FORMAT), []
    started = time.process_time()
    for start in range(0, len(data), PACKET_BYTES):
        push_started = np.array([time.perf_counter(), time.thread_time()])
        stream.push(data[start : start + PACKET_BYTES])
        latencies.append(1000 * ([time.perf_counter(), time.thread_time()] - push_started))
        if is_polled and (start + PACKET_BYTES) % RATE == 0:
            stream.result()
    stream.result()
    return (time.process_time() - started) * RATE / len(data), latencies


def measure_cost(recogniser, directory, calls):
    streams = [
        b"".join(data for key, data in calls.items() if directory.utt2lang[key] == language)[: STREAM_SECONDS * RATE]
        for language, _ in Counter(directory.utt2lang.values()).most_common(STREAM_COUNT)
    ]
    print("result\tCPU s per s\tof each stream\t99.9th percentile of push: wall ms\tCPU ms")
    for name, is_polled, selected in ("every second", True, streams), ("at the end", False, streams[:1]):
        costs, latencies = zip(*(follow_stream(recogniser, data, is_polled) for data in selected), strict=True)
        percentiles = np.percentile(np.concatenate(latencies), 99.9, axis=0)
        print(name, f"{np.mean(costs):.3f}", np.round(costs, 3), *percentiles.round(2), sep="\t")


def main(task, data, effort=None):
    directory = read_data_directory(Path(data))
    measure = {"decisions": measure_decisions, "cost": measure_cost}[task]
    measure(pylbv.load(effort=effort), directory, read_calls(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
