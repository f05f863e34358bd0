#!/usr/bin/env python3
import os
import shlex
import sys
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from measuring import measure_command

import pylbv
from pylbv.base.options import option, reads
from pylbv.base.program import main
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.recogniser.model.effort import BUILT_IN_MODEL_PATH
from pylbv.systems.neural.windows import SAMPLE_RATE

PYTHON = shlex.quote(sys.executable)
PEER = shlex.quote(str(Path(__file__).resolve().with_name("ctranslate2_peer.py")))
CONVERTER = "ctranslate2.converters.transformers"
LOAD_ENCODERS = """import pylbv, sys
for encoder in pylbv.load(sys.argv[1], effort=sys.argv[2], device="cpu").model.encoders: encoder.network"""
ROW_FORMAT = "{:40}{:>16}{:>16}{:>12}{:>8}"


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Time `pylbv identify` against whisper-base's language ID in CTranslate2's int8, which is faster-whisper's engine.

    Times are CPU seconds of whole processes on one thread: the median of five for one clip, and the mean over all the
    clips in one process. It needs `pip install faster-whisper`, and the `neural` extra to convert the peer's weights.

    Example: tests/benchmarks/neural_speed.py data/test exp/neural/model.h5
    """

    data: Path = reads("a directory of recordings or a data directory")
    models: tuple[Path, ...] = reads("models to time; pylbv/recogniser/world.h5 is the built-in one")
    efforts: tuple[str, ...] = option(("normal",), "the efforts to measure")
    clips: int = option(100, "clips to cut, each from the start of a recording that is long enough", at_least=1)
    seconds: float = option(10.0, "the duration of each clip", at_least=0.1)

    def run(self) -> None:
        models = [model.resolve() for model in self.models]
        work = TemporaryDirectory()
        count = self._write_clips(Path(work.name))
        os.chdir(work.name)
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        measure_command(f"{PYTHON} -m {CONVERTER} --model openai/whisper-base --output_dir peer --quantization int8")
        for model, effort in product(models, self.efforts):  # the first use of an encoder quantises and caches it
            measure_command(shlex.join([sys.executable, "-c", LOAD_ENCODERS, str(model), effort]))
        commands = {"CTranslate2": f"{PYTHON} {PEER} peer"}
        for model in models:
            name = "built-in" if model == BUILT_IN_MODEL_PATH else model.parent.name
            efforts = self.efforts if len(pylbv.load(model).model.encoders) > 1 else self.efforts[:1]
            # Like the peer, tsv does not look for a second language.
            for effort, output_format in product(efforts, ("table", "tsv")):
                flags = ["--device=cpu", f"--effort={effort}", f"--format={output_format}", str(model)]
                commands[f"{name}, {effort}, {output_format}"] = (
                    f"{PYTHON} -m pylbv.cli.main identify {shlex.join(flags)}"
                )
        print(ROW_FORMAT.format("system", "one clip", f"each of {count}", "speed-up", "MB"))
        costs = []
        for name, command in commands.items():
            cold = np.median([measure_command(f"{command} one").cpu for _ in range(5)])
            cost = measure_command(f"{command} all")
            costs.append(cost)
            cells = (
                f"{cold:.2f}",
                f"{cost.cpu / count:.3f}",
                f"{costs[0].cpu / cost.cpu:.1f}",
                f"{cost.megabytes:.0f}",
            )
            print(ROW_FORMAT.format(name, *cells), flush=True)

    def _write_clips(self, work: Path) -> int:
        """Write a seeded sample of clips to `work`/all and the first to `work`/one, and return the clip count."""
        utterances, length = (
            list_directory_utterances(read_data_directory(self.data)),
            round(self.seconds * SAMPLE_RATE),
        )
        shuffled = [utterances[index] for index in np.random.default_rng(0).permutation(len(utterances))]
        recordings = (np.concatenate(list(blocks)) for _, blocks in read_utterances(shuffled, SAMPLE_RATE))
        clips = list(islice((samples[:length] for samples in recordings if len(samples) >= length), self.clips))
        if not clips:
            sys.exit(f"{self.data} has no recording of {self.seconds} s; lower --seconds")
        for directory, directory_clips in (("all", clips), ("one", clips[:1])):
            (work / directory).mkdir()
            for number, samples in enumerate(directory_clips):
                soundfile.write(work / directory / f"{number}.wav", samples / 32768, SAMPLE_RATE)
        return len(clips)


if __name__ == "__main__":
    main(Benchmark)
