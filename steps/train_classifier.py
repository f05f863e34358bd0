#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes, writes_scores
from pylbv.base.program import executable
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.registry import CLASSIFIERS


@executable
class TrainClassifier:
    """Train a detector for each language on length-normalised vectors.

    With --branch-map, each language gets a second SVM, against the other languages of its branch.

    Example: steps/train_classifier.py --utt2spk utt2spk scp:vectors.scp utt2lang classifier.h5
    """

    vectors: str = reads("rspecifier of the vectors")
    utt2lang: Path = reads("the utterances to train on, each with its language")
    model: Path = writes("the trained classifier")
    classifier: str = option("svm", f"one of {', '.join(CLASSIFIERS)}")
    extractor: Path | None = reads("the vectors' extractor, which all but svm and gaussian need", None)
    utt2spk: Path | None = reads("the speakers, for cross-validation folds", None)
    dev_vectors: str | None = reads("more vectors for --held-out; only those of training speakers are used", None)
    dev_utt2spk: Path | None = reads("their speakers", None)
    branch_map: Path | None = reads("lines `language branch`", None)
    held_out: Path | None = writes_scores(
        "the directory for the scores of all the vectors, cross-validated where necessary", None
    )
    options: ClassifierOptions

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.base.tables import read_table
        from pylbv.data.readers.scores import write_scores
        from pylbv.recipe.steps.vectors import train_classifier_on_archive
        from pylbv.systems.interfaces import Extractor

        table_paths = self.utt2lang, self.utt2spk, self.dev_utt2spk, self.branch_map
        utt2lang, utt2spk, dev_utt2spk, branches = (read_table(path) if path else {} for path in table_paths)
        speakers = dev_utt2spk | utt2spk
        extractor = load_model(self.extractor, Extractor) if self.extractor else None
        model, held_out = train_classifier_on_archive(
            self.classifier, self.vectors, utt2lang, speakers, branches, extractor, self.options, self.dev_vectors
        )
        save_model(self.model, model)
        if self.held_out:
            write_scores(self.held_out, held_out)
