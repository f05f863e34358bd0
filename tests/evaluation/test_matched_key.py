import pytest

from pylbv.data.languages.names import match_languages
from pylbv.errors import InputError
from pylbv.evaluation.key import Key
from pylbv.evaluation.matched_key import match_key

KEY = Key({"c": "en", "b": "xx", "a": "de"}, conditions={"a": "3", "b": "10", "c": "30"})


def test_match_key_excludes_and_names_languages_without_scores(caplog):
    matched_key = match_key(KEY, ["en", "fr", "de"], {})
    assert (matched_key.utterances, matched_key.truth.labels.tolist()) == (["a", "c"], [0, 1])
    assert "1 test utterances are excluded, because their languages have no scores: xx" in caplog.text


def test_match_key_assigns_non_targets_to_out_of_set_column():
    matched_key = match_key(KEY, ["oos", "sv", "en", "de"], {})
    assert (matched_key.classes, matched_key.truth.labels.tolist()) == (["de", "en", "sv", "oos"], [0, 3, 1])
    assert list(matched_key.truth.conditions) == ["all", "30", "10", "3"]


def test_match_languages_accepts_other_spellings_and_aliases():
    matched = match_languages(["Arabic Iraqi", "Punjabi", "klingon"], ["arabic_iraqi", "panjabi", "elvish"])
    assert matched == {"Arabic Iraqi": "arabic_iraqi", "Punjabi": "panjabi"}
    assert match_languages(["Punjabi", "panjabi"], ["panjabi", "hindi"]) == {"panjabi": "panjabi"}


def test_match_key_rejects_too_many_conditions():
    names = {f"u{number}": f"c{number}" for number in range(51)}
    with pytest.raises(InputError, match="51 conditions"):
        match_key(Key(dict.fromkeys(names, "de"), conditions=names), ["de", "en"], {})
