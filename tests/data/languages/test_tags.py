import pytest

from pylbv.data.languages.tags import find_language, find_languages
from pylbv.errors import InputError


@pytest.mark.parametrize(
    ("name", "known", "expected"),
    [
        ("nn-NO", ["nob", "nno"], ["nno"]),
        ("nb", ["nb-NO", "nn-NO"], ["nb-NO"]),
        ("no", ["nb-NO", "nn-NO"], ["nb-NO", "nn-NO"]),
        ("nn-NO", ["nob", "swe"], ["nob"]),
        ("hbs", ["bos", "hrv", "slv", "srp"], ["bos", "hrv", "srp"]),
        ("sr", ["bos", "hrv", "srp"], ["srp"]),
        ("zlm", ["ind", "msa"], ["msa"]),
        ("Cantonese Chinese", ["cmn", "yue"], ["yue"]),
        ("Chinese (China)", ["cmn", "yue"], ["cmn"]),
        *((name, ["ara", "heb"], ["ara"]) for name in ("arz", "ary", "ara-arz", "arabic_iraqi")),
        ("zh", ["cmn", "jpn", "yue"], ["cmn", "yue"]),
        ("arz", ["ara", "arz"], ["arz"]),
        ("ar", ["ary", "arz", "heb"], ["ary", "arz"]),
        ("ku", ["ckb", "fas"], ["ckb"]),
        ("fre-hat", ["fra", "hat"], ["hat"]),
        ("fre-hat", ["fr", "ht-HT"], ["ht-HT"]),
    ],
)
def test_find_languages_distinguishes_members_of_macrolanguage(name, known, expected):
    assert find_languages(name, known) == expected


@pytest.mark.parametrize(
    ("name", "known"),
    [("kmr", ["ckb"]), ("zho-nan", ["cmn", "yue"]), ("cmn", ["yue"]), ("yue", ["mandarin"]), ("ms", ["ind"])],
)
def test_find_languages_rejects_another_member_of_macrolanguage(name, known):
    with pytest.raises(InputError, match="no language"):
        find_languages(name, known)


def test_find_language_rejects_member_of_known_macrolanguage():
    with pytest.raises(InputError, match="no language 'arz'"):
        find_language("arz", ["ara", "heb"])
