"""How a run's options are resolved, and repeated from its settings.conf."""

import pytest

from pylbv.base.installation import ROOT
from pylbv.cli.recipe import Init
from pylbv.recipe.experiment import resolve_experiment
from pylbv.recipe.variables import build_run_variables, build_system_variables


@pytest.mark.parametrize("recipe", ["lre11", "lre09"])
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--train=set#1", "--test=a#b c", "--target-map="],
        ["--train='quoted'", "--background=it's", '--vectors=x=ark:sed "/^#/d" v |'],
        ["--train=train", "--input-features=raw", "--mfcc-config=mfcc.conf"],
    ],
)
def test_resolve_experiment_reproduces_saved_settings(recipe, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mfcc.conf").write_text("--num-ceps=9\n")
    first = resolve_experiment(ROOT / "egs" / recipe, "", [*flags, "--exp=exp", "--systems=tv"])
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp/settings.conf").write_text(first.recipe.settings)
    again = resolve_experiment(ROOT / "egs" / recipe, "", ["--config=exp/settings.conf", "--exp=exp"])
    assert build_run_variables(again) == build_run_variables(first)


def test_resolve_experiment_reads_shared_settings_of_copied_recipe(tmp_path):
    Init(directory=tmp_path / "mine").run()
    (tmp_path / "mine/conf/mfcc.conf").write_text("--num-ceps=9\n")
    recipe, *_ = resolve_experiment(tmp_path / "mine/egs/commonvoice", "", ["--train=train"])
    assert "--num-ceps=9\n" in recipe.settings


@pytest.mark.parametrize(
    ("flag", "changed"),
    [
        ("--eigenchannels=50", {"dot"}),
        ("--svm-cost=2", {"tv", "supervector"}),
        ("--encoder-frame-dim=8", {"tv", "dot", "supervector"}),
    ],
)
def test_build_system_variables_passes_option_only_to_its_systems(flag, changed):
    flags = ["--train=train", "--systems=tv dot supervector neural", "--frames=neural"]
    before, after = (resolve_experiment(ROOT / "egs/lre11", "", [*flags, *more]).recipe for more in ([], [flag]))
    assert {
        name for name in after.systems if build_system_variables(before, name) != build_system_variables(after, name)
    } == changed
