import runpy

import pytest

from pylbv.base.installation import ROOT

find_mismatches = runpy.run_path(str(ROOT / ".ci/check_demo.py"))["find_mismatches"]
PAGE = """
| System | EER %, 30 s | All 400 | Accuracy % | Cmxe |
|---|---|---|---|---|
| `tv` | 2.00 | 7.00 | 70.0 | 1.000 |
| fused | 2.00 | 7.00 | 70.0 | 1.000 |
"""


def build_results(eer_30s=0.02, **overrides):
    overall = {"eer": 0.07, "accuracy": 0.7, "cmxe": 1.0, "utterances": 400} | overrides
    return {system: {"all": overall, "30": {"eer": eer_30s, "utterances": 100}} for system in ("tv", "fused")}


def test_find_mismatches_accepts_values_within_tolerance():
    assert not list(find_mismatches(PAGE, build_results(eer_30s=0.039, eer=0.062, accuracy=0.71, cmxe=1.06)))


@pytest.mark.parametrize(
    "overrides", [{"eer_30s": 0.041}, {"eer": 0.059}, {"accuracy": 0.73}, {"cmxe": float("nan")}, {"utterances": 399}]
)
def test_find_mismatches_reports_values_outside_tolerance(overrides):
    assert list(find_mismatches(PAGE, build_results(**overrides)))
