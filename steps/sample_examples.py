#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class SampleExamples:
    """Store a bounded, anonymous sample of one system's vectors and scores, with which `pylbv enroll` retrains.

    Example: steps/sample_examples.py train/utt2target train/utt2spk dev/utt2target dev/utt2spk utt2num_frames \\
               dev_scores examples.h5 scp:train/vectors.scp scp:dev/vectors.scp
    """

    training: Path = reads("each training utterance's target")
    training_speakers: Path = reads("their speakers")
    development: Path = reads("the target of each utterance that the backend was trained on")
    development_speakers: Path = reads("their speakers")
    utt2num_frames: Path = reads("the voiced frame count of every utterance")
    scores: str = reads("the classifier's scores that the backend was trained on")
    examples: Path = writes("the sample")
    vectors: tuple[str, ...] = reads("rspecifiers of the vectors")
    classifier: str = option("svm", "the kind of classifier that the system uses")
    utt2lang: Path | None = reads("the utterances' languages, if a target such as oos covers several", None)

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.base.tables import read_table
        from pylbv.data.readers.scores import read_scores
        from pylbv.kaldi.archives import Archive
        from pylbv.recogniser.enroll.examples import sample_examples

        table = read_scores(self.scores)
        examples = sample_examples(
            read_table(self.training),
            read_table(self.development),
            read_table(self.utt2lang) if self.utt2lang else {},
            read_table(self.training_speakers) | read_table(self.development_speakers),
            read_table(self.utt2num_frames),
            table.select(languages=sorted(table.languages)),  # as a backend orders them
            list(map(Archive, self.vectors)),
            self.classifier,
        )
        save_model(self.examples, examples)
