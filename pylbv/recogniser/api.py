"""What `pylbv.load` returns."""

from __future__ import annotations  # or inspect.signature would evaluate the names that only type checkers import

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, overload

from pylbv.base.model_file import save_model
from pylbv.base.safety import Output, check_outputs
from pylbv.base.threads import limit_blas_threads
from pylbv.data.readers.utterances import Utterance
from pylbv.errors import InputError
from pylbv.recogniser.identification.decisions import Identification
from pylbv.recogniser.identification.pipeline import identify_utterances
from pylbv.recogniser.identification.priors import resolve_model_priors
from pylbv.recogniser.identification.streaming import LiveIdentifier, follow_utterance
from pylbv.recogniser.inputs import AnyPath, Audio, build_single_utterance, is_single_input, list_utterances
from pylbv.recogniser.model.effort import ensure_weights
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import SegmentOptions
from pylbv.recogniser.segmentation.results import Timeline, Turn
from pylbv.recogniser.segmentation.turns import segment_utterance

if TYPE_CHECKING:
    from pylbv.recogniser.annotation.run import Launcher
    from pylbv.recogniser.annotation.summary import AnnotationSummary

type Priors = Mapping[str, float] | None


class _IdentifyKeywords(TypedDict, total=False):
    languages: Iterable[str] | None
    priors: Priors
    channel: int | None
    raw_format: str | None
    allow_pipes: bool


@dataclass(frozen=True)
class PendingResults[Result]:
    """A result for each of `utterances`, which is computed as it is iterated."""

    utterances: list[Utterance]
    languages: Iterable[str]
    """The candidates."""
    _results: Iterator[Result]

    def __iter__(self) -> Iterator[Result]:
        while True:
            with limit_blas_threads():  # but not across the yield, where the caller's code runs
                results = next(self._results, None)
            if results is None:
                return
            yield results


@dataclass(frozen=True, eq=False, repr=False)
class Recogniser:
    """A trained model.

    Audio is a path, a file's bytes, an open file, a Hugging Face audio dict, an array with its `rate`, or a pair of an
    array and its rate. Any rate and any usual scale will do. Channels are counted from 0.
    """

    model: Model

    def save(self, path: AnyPath, *, force: bool = False) -> None:
        """Write the model to `path`. Without `force`, an existing file is replaced only if it is a pylbv model."""
        check_outputs([Output(Path(path), "model")], force=force)
        save_model(Path(path), self.model)

    def download(self) -> list[Path]:
        """Download and verify the weights of every encoder that may run, and return their directories."""
        return ensure_weights(self.model)

    def load_encoders(self) -> None:
        """Load every encoder that may run, which takes seconds the first time. `stream` does this too."""
        _ = self._weight_directories, [encoder.network for encoder in self.model.encoders]

    def __repr__(self) -> str:
        return f"<Recogniser of {len(self.languages)} languages by {', '.join(self.model.systems)}>"

    @property
    def languages(self) -> tuple[str, ...]:
        """Sorted. An open-set model has `oos`, for none of the others."""
        return self.model.languages

    @overload
    def identify(  # type: ignore[overload-overlap]  # a file object is an iterator too
        self, audio: Audio, rate: float | None = None, **keywords: Unpack[_IdentifyKeywords]
    ) -> Identification: ...

    @overload
    def identify(
        self, audio: list[Any] | Iterator[Audio], rate: float | None = None, **keywords: Unpack[_IdentifyKeywords]
    ) -> list[Identification]: ...

    def identify(
        self,
        audio: Any,
        rate: float | None = None,
        *,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
        allow_pipes: bool = False,
    ) -> Identification | list[Identification]:
        """Identify the language of one recording, or of each in a list, on all cores.

        A list may also hold directories, manifests and data directories. There, unreadable audio gets a result with an
        `error`, and a recording gets one for each channel that has distinct speech. For a single recording,
        unreadable audio raises InputError, and the first channel with speech is used, unless `channel` names one.

        `languages` restricts the candidates. `priors` are probabilities, and the languages that have none divide the
        remainder. `raw_format`, such as `mulaw:8000`, describes headerless audio. The commands in a wav.scp are run
        only with `allow_pipes`.
        """
        candidates = self._prepare_candidates(languages, priors, channel)
        if not is_single_input(audio):
            utterances = list_utterances(audio, rate, channel=channel, raw_format=raw_format, allow_pipes=allow_pipes)
            with limit_blas_threads():
                return list(chain.from_iterable(identify_utterances(self.model, utterances, candidates)))
        utterance = build_single_utterance(audio, rate, channel, raw_format)._replace(split_channels=False)
        with limit_blas_threads():
            ((result,),) = identify_utterances(self.model, [utterance], candidates)
        if result.error:
            raise InputError(result.error)
        return result

    def identify_each(
        self,
        inputs: Iterable[Any],
        rate: float | None = None,
        *,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
        allow_pipes: bool = False,
        detect_mixed: bool = True,
        every: float | None = None,
        max_error: float | None = None,
    ) -> PendingResults[list[Identification]]:
        """Identify a list of `inputs` as `identify` does, but give each utterance's results as soon as they are ready.

        Without `detect_mixed`, no segments are scored and no answer is `mixed`. With `every`, a single live input gets
        the results for all its audio so far after each interval of that many seconds. With `max_error`, it is read only
        until the decision that `LiveIdentifier.decide` would give.
        """
        candidates = self._prepare_candidates(languages, priors, channel)
        utterances = list_utterances(inputs, rate, channel=channel, raw_format=raw_format, allow_pipes=allow_pipes)
        if every is None and max_error is None:
            model = self.model.without_precomputed_tables() if len(utterances) == 1 else self.model
            results = identify_utterances(model, utterances, candidates, detect_mixed=detect_mixed)
        else:
            results = follow_utterance(self.model, utterances, candidates, every, max_error)
        return PendingResults(utterances, candidates, results)

    def annotate(
        self,
        inputs: AnyPath | Iterable[AnyPath],
        output: AnyPath,
        *,
        label: str | None = None,
        only_ok: bool = False,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
        allow_pipes: bool = False,
        force: bool = False,
        launcher: Launcher | None = None,
    ) -> AnnotationSummary:
        """Write the rows of `inputs`, which are manifests, shards or directories, to `output` with lid_ columns.

        Rows with no language claim `label`, and `only_ok` writes only those whose claim is confirmed. The same call
        resumes a stopped one. An existing `output` needs `force`. `launcher` is how `pylbv annotate --nj` runs jobs.
        """
        from pylbv.recogniser.annotation.corpus import Corpus
        from pylbv.recogniser.annotation.run import annotate_corpus
        from pylbv.recogniser.annotation.scoring import Scorer

        corpus = Corpus(inputs, label, allow_pipes)
        scorer = Scorer(self.model, self._prepare_candidates(languages, priors, channel), channel, raw_format)
        return annotate_corpus(scorer, corpus, Path(output), only_ok, force, launcher)

    def stream(
        self,
        rate: float | None = None,
        *,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
    ) -> LiveIdentifier:
        """Start identifying audio that is still arriving: `push` samples at `rate`, or bytes in `raw_format`."""
        candidates = self._prepare_candidates(languages, priors, channel)
        stream = LiveIdentifier(self.model, candidates, channel, rate, raw_format)
        self.load_encoders()
        return stream

    def segment(
        self,
        audio: Audio,
        rate: float | None = None,
        *,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
        options: SegmentOptions | None = None,
    ) -> list[Turn]:
        """Return the language turns of `audio`, on each channel that has distinct speech, in order of time."""
        candidates, options = self._prepare_candidates(languages, priors, channel), options or SegmentOptions()
        utterance = build_single_utterance(audio, rate, channel, raw_format)
        with limit_blas_threads():
            timeline = segment_utterance(self.model, utterance, candidates, options)
        if timeline.error:
            raise InputError(timeline.error)
        return timeline.turns

    def segment_each(
        self,
        inputs: Iterable[Any],
        rate: float | None = None,
        *,
        languages: Iterable[str] | None = None,
        priors: Priors = None,
        channel: int | None = None,
        raw_format: str | None = None,
        allow_pipes: bool = False,
        options: SegmentOptions | None = None,
    ) -> PendingResults[Timeline]:
        """Segment a list of `inputs`, such as `identify` takes, and give each one's Timeline as soon as it is ready."""
        candidates, options = self._prepare_candidates(languages, priors, channel), options or SegmentOptions()
        utterances = list_utterances(inputs, rate, channel=channel, raw_format=raw_format, allow_pipes=allow_pipes)
        timelines = (segment_utterance(self.model, utterance, candidates, options) for utterance in utterances)
        return PendingResults(utterances, candidates, timelines)

    def _prepare_candidates(self, languages: Iterable[str] | None, priors: Priors, channel: Any) -> dict[str, float]:
        """Return the candidates' priors, after checking `channel` and the weights, so that no work is wasted."""
        if channel is not None and (isinstance(channel, bool) or not isinstance(channel, Integral) or channel < 0):
            raise InputError(f"channel is {channel!r}; give a whole number, counted from 0, or None")
        candidates = resolve_model_priors(self.model, languages, priors)
        _ = self._weight_directories
        return candidates

    @cached_property
    def _weight_directories(self) -> list[Path]:
        """The result of the first successful `download`, which later calls need not repeat."""
        return self.download()

    def enroll(
        self,
        data: AnyPath | Sequence[AnyPath] = (),
        *,
        language: str | None = None,
        replace: bool = False,
        drop: Iterable[str] = (),
        branch_map: AnyPath | None = None,
        allow_pipes: bool = False,
    ) -> Self:
        """Return a new recogniser that has learnt the speech of `data`, and lacks the languages to `drop`.

        `data` is data directories, or directories with a subdirectory for each language. With `language`, all of it is
        that language, and it may be files too. Speech in a language that the model has is added to that language or,
        with `replace`, replaces it.
        """
        from pylbv.recogniser.enroll.request import enroll_languages

        return type(self)(enroll_languages(self.model, data, language, replace, drop, branch_map, allow_pipes))
