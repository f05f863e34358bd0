"""Files that each release stored still open, whole, and give that release's results. See each format's make.py."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import pylbv
from pylbv.base.kinds import KINDS
from pylbv.errors import InputError
from pylbv.kaldi.archives import read_vectors
from pylbv.systems.registry import STORED

HERE = Path(__file__).parent
KALDI = HERE.parent / "kaldi_cases" / "model_ivector"
DEMO = HERE.parent.parent / "egs" / "lre11" / "demo" / "audio"
STEP_FILES = HERE / "format_1" / "step_files"
MODELS = {f"{path.parents[1].name}/{path.stem}": path for path in sorted(HERE.glob("format_*/models/*.h5"))}
FORMAT_1_SCORES = json.loads((HERE / "format_1" / "scores.json").read_text())
FORMAT_2_RESULTS = json.loads((HERE / "format_2" / "results.json").read_text())

# In nats. Float32 rounding of the audio or the weights moves a score by up to 2e-5. Pocketsphinx takes 16-bit samples,
# so there rounding makes 0.0015. In int8, rounding can move an activation to the next quantisation level.
TOLERANCES = dict.fromkeys(MODELS, 1e-4) | {"format_1/phone_en": 5e-3, "format_2/neural_int8": 0.1}
TOLERANCES["format_2/mixed"] = 0.01  # 0.2.0 gave its encoder a second speech mask, which differed by a step


def load_recogniser(path):
    return pylbv.load(path, phnrec_dir=HERE / "phnrec", encoder=str(HERE))


def identify_or_skip(recogniser, inputs):
    try:
        return recogniser.identify(inputs)
    except InputError as error:
        if "needs pocketsphinx" in str(error):
            pytest.skip(str(error))
        raise


def read_members(path):
    """Return the kind of each group, and each array or scalar value, by HDF5 path."""
    kinds, values = {}, {}

    def record_member(name, member):
        if isinstance(member, h5py.Group):
            kinds[name] = member.attrs["kind"].decode()
            values.update({f"{name}/{key}": each for key, each in json.loads(member.attrs["values"])["values"].items()})
        else:
            values[name] = member[...]

    with h5py.File(path) as file:
        record_member("", file)
        file.visititems(record_member)
    return kinds, values


def collect_kinds(pattern):
    return {kind for path in HERE.glob(pattern) for kind in read_members(path)[0].values()} - {"dict", "tuple"}


@pytest.mark.parametrize("version", [1, 2])
def test_stored_files_hold_every_kind_of_their_format(version):
    """A kind that format 2 inherited may be covered by a file of format 1."""
    expected = set((HERE / f"format_{version}" / "kinds.txt").read_text().split())
    assert collect_kinds(f"format_[1-{version}]/*/*.h5") == expected
    assert expected <= {*KINDS, *STORED}
    for path in HERE.glob(f"format_{version}/*/*.h5"):
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == version


@pytest.mark.parametrize("name", MODELS)
def test_load_and_save_preserve_every_stored_value(name, tmp_path):
    pylbv.load(MODELS[name]).save(tmp_path / "copy.h5")
    (kinds, values), (saved_kinds, saved_values) = map(read_members, (MODELS[name], tmp_path / "copy.h5"))
    assert kinds.items() <= saved_kinds.items()
    np.testing.assert_equal({key: saved_values[key] for key in values}, values)


@pytest.mark.parametrize("name", FORMAT_1_SCORES)
def test_identify_reproduces_format_1_scores_also_after_saving(name, tmp_path):
    stored, tolerance = load_recogniser(MODELS[f"format_1/{name}"]), TOLERANCES[f"format_1/{name}"]
    stored.save(tmp_path / "copy.h5")
    expected = {clip: pytest.approx(scores, abs=tolerance) for clip, scores in FORMAT_1_SCORES[name].items()}
    for recogniser in stored, load_recogniser(tmp_path / "copy.h5"):
        results = identify_or_skip(recogniser, [HERE / "clips"])
        assert {result.name: result.log_likelihoods for result in results} == expected


@pytest.mark.parametrize("name", FORMAT_2_RESULTS)
def test_identify_reproduces_format_2_results(name):
    results = load_recogniser(MODELS[f"format_2/{name}"]).identify([HERE / "clips"])
    assert [result.name for result in results] == list(FORMAT_2_RESULTS[name])
    for result, expected in zip(results, FORMAT_2_RESULTS[name].values(), strict=True):
        assert result.speech_seconds == pytest.approx(expected["speech_seconds"])
        assert result.log_likelihoods == pytest.approx(expected["log_likelihoods"], abs=TOLERANCES[f"format_2/{name}"])
        assert result.answer == expected["answer"]


@pytest.mark.parametrize(
    "name", [*(f"format_1/{name}" for name in FORMAT_1_SCORES), "format_2/built_in_enrolled", "format_2/mixed_enrolled"]
)
def test_enroll_adds_language_to_stored_model(name, tmp_path):
    stored = load_recogniser(MODELS[name])
    identify_or_skip(stored, [HERE / "clips" / "czech.flac"])
    russian = sorted(DEMO.glob("train-russian-*"))[: 5 if "built_in" in name else 3]  # it does not cut recordings
    stored.enroll(russian, language="new").save(tmp_path / "enrolled.h5")

    enrolled = load_recogniser(tmp_path / "enrolled.h5")
    assert set(enrolled.languages) == {*stored.languages, "new"}
    target, *others = (result.log_likelihoods for result in enrolled.identify([russian[0], HERE / "clips"]))
    assert np.isfinite([[scores[language] for language in enrolled.languages] for scores in (target, *others)]).all()
    if name in ("format_1/open_set", "format_1/enrolled"):  # the others are too small or too random to learn reliably
        assert target["new"] > np.mean([scores["new"] for scores in others])


def test_extract_vectors_reproduces_kaldi_ivectors_with_stored_extractor(run_program, tmp_path):
    vectors = f"ark:{tmp_path / 'vectors.ark'}"
    run_program("steps/extract_vectors.py", STEP_FILES / "kaldi_extractor.h5", f"ark:{KALDI / 'feats.ark'}", vectors)
    np.testing.assert_allclose(read_vectors(vectors)[1], read_vectors(f"ark:{KALDI / 'ivector.ark'}")[1], atol=1e-4)


@pytest.mark.parametrize(("name", "archive"), [("gmm", KALDI / "feats.ark"), ("space", STEP_FILES / "stats.ark")])
def test_accumulate_reproduces_stored_statistics(name, archive, run_program, tmp_path):
    run_program("steps/accumulate.py", STEP_FILES / f"{name}_task.h5", f"ark:{archive}", tmp_path / "sums.h5")
    expected, actual = (read_members(path)[1] for path in (STEP_FILES / f"{name}_sums.h5", tmp_path / "sums.h5"))
    assert expected
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, atol=1e-5 * np.abs(values).max())


@pytest.mark.parametrize("name", ["checkpoint", "gmm_sums", "space_sums"])
def test_load_reads_intermediate_training_files(name):
    """No public function returns them, but `load` reads a file whole before it rejects the file's type."""
    with pytest.raises(InputError, match=r"holds an? \w+, but"):
        pylbv.load(STEP_FILES / f"{name}.h5")
