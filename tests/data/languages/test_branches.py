from collections import defaultdict

import pytest

from pylbv.data.languages.branches import assign_branches, read_branch_map
from pylbv.data.languages.names import LANGUAGE_TABLE, find_standard_name, normalise_name
from pylbv.errors import InputError

LRE11_MAP = LANGUAGE_TABLE.with_name("lre11_branches.txt")
PAPER = [
    {"Czech", "Slovak", "Polish"},
    {"Russian", "Ukrainian"},
    {"Bengali", "Hindi", "Panjabi", "Urdu"},
    {"Farsi/Persian", "Pashto", "Dari"},
    {"Arabic Iraqi", "Arabic Levantine", "Arabic Maghrebi", "Arabic MSA"},
    {"English American", "English Indian"},
    {"Mandarin", "Lao", "Thai"},
    {"Spanish"},
    {"Turkish"},
    {"Tamil"},
]


@pytest.fixture
def branch_map(tmp_path):
    def write_map(text):
        (tmp_path / "map").write_bytes(text.encode())
        return tmp_path / "map"

    return write_map


@pytest.mark.parametrize("path", [None, LRE11_MAP])
def test_assign_branches_gives_ten_branches_of_paper(path):
    groups = defaultdict(set)
    for language, branch in assign_branches(set().union(*PAPER), path).items():
        groups[branch].add(language)
    assert sorted(map(sorted, groups.values())) == sorted(map(sorted, PAPER))


def test_read_branch_map_agrees_with_built_in_table():
    branches = read_branch_map(LRE11_MAP)
    assert len(branches) == 24
    assert assign_branches(branches, None) == branches


def test_assign_branches_accepts_ldc_codes():
    codes = "acm ben ces prs eng fas hin lao cmn pan pus pol rus slk spa tam tha tur ukr urd arb qal ara"
    branches = assign_branches(codes.split(), None)
    assert (len(branches), len(set(branches.values()))) == (23, 10)


def test_language_table_has_unique_names():
    rows = [line.split() for line in LANGUAGE_TABLE.read_text().splitlines() if line and not line.startswith("#")]
    names = [normalise_name(name) for row in rows for name in (row[0], *row[2:])]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("label", "name"),
    [("Punjabi", "panjabi"), ("English (Indian)", "english_indian"), ("ara-acm", "arabic_iraqi"), ("klingon", None)],
)
def test_find_standard_name_resolves_aliases(label, name):
    assert find_standard_name(label) == name


def test_assign_branches_omits_unknown_languages_without_map():
    assert assign_branches(["klingon", "sv-SE", "spanish.mexican"], None) == {
        "spanish.mexican": "romance",
        "sv-SE": "germanic",
    }


def test_assign_branches_matches_by_case_alias_and_dialect(branch_map):
    path = branch_map("Punjabi a\nelvish b\nelvish.wood c\nces d\nczech e\n")
    expected = {"pan": "a", "PANJABI.west": "a", "elvish.high": "b", "Elvish.wood.old": "c", "ces": "d", "czech": "e"}
    assert assign_branches(expected, path) == expected


def test_assign_branches_rejects_conflicting_aliases(branch_map):
    with pytest.raises(InputError, match="no branch for cs;"):
        assign_branches(["cs"], branch_map("ces d\nczech e\n"))


def test_assign_branches_reports_all_required_missing_languages(branch_map):
    path = branch_map("czech slavic\n")
    with pytest.raises(InputError, match="no branch for hindi, thai; add a line"):
        assign_branches(["thai", "czech", "hindi"], path)
    assert assign_branches(["thai", "czech"], path, required=["czech"]) == {"czech": "slavic"}


def test_read_branch_map_accepts_spreadsheet_export(branch_map):
    path = branch_map('\ufeff# mine\r\nczech,Slavic\r\n,\r\n"thai";"tai"\r\n\r\nlao\ttai  # close to Thai')
    assert read_branch_map(path) == {"czech": "slavic", "thai": "tai", "lao": "tai"}


def test_assign_branches_accepts_separators_in_labels(branch_map):
    expected = {"Chinese,_Mandarin": "a", "c#": "b", '"q;r': "c"}
    path = branch_map("".join(f"{label} {branch}\n" for label, branch in expected.items()))
    assert assign_branches(expected, path) == expected


def test_read_branch_map_reports_every_bad_line(branch_map):
    with pytest.raises(InputError) as error:
        read_branch_map(branch_map("czech\nthai ../tai\nlao a\nLao b\npolish west slavic\n"))
    assert [line.split(":")[1] for line in str(error.value).splitlines()] == ["1", "2", "4", "5"]
