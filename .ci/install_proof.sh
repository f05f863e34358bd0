#!/usr/bin/env bash
# Prove that pylbv works away from the checkout, installed from a built wheel and from a git URL (which gives HEAD).
#
# usage: .ci/install_proof.sh [PYTHON]      PYTHON, by default .venv's, provides the dependencies
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd -P)
python=$(command -v "${1:-$root/.venv/bin/python}")
[[ $python == /* ]] || python=$PWD/$python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYLBV_PYTHON
export NUMBA_CACHE_DIR=$work/numba

get_site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# install_package NAME REQUIREMENT
# Python ignores the .pth files in a directory that a .pth file names, so the checkout is not importable.
install_package() {
  "$python" -m venv --without-pip "$1"
  "$python" -m pip --python "$1/bin/python" install --quiet --no-deps "$2"
  get_site_packages "$python" >"$(get_site_packages "$1/bin/python")/dependencies.pth"
  [[ $("$1/bin/python" -c 'from pylbv.base.installation import ROOT; print(ROOT)') == "$(pwd -P)/$1"/* ]]
}

# check_installation NAME COMMAND...: train with the command, then identify with the model.
check_installation() {
  "${@:2}" --train corpus/train --dev corpus/dev --test corpus/test --exp "$1.exp" \
    --vad energy --num-gauss 8 --ivector-dim 10 --tv-passes 3 >"$1.log" 2>&1 || { cat "$1.log" && false; }
  [[ -s $1.exp/report.html ]]
  "$1/bin/pylbv" identify "$1.exp/model.h5" corpus/test/test-bb0-0.wav | grep -E '^test-bb0-0 +bb '
  "$1/bin/pylbv" info | grep '^131 languages'
  "$1/bin/pylbv" run --exp "$1.demo" --stop-stage 0 | grep 'demo corpus'
}

"$python" -c 'import pathlib, runpy, sys; runpy.run_path(sys.argv[1])["write_corpus"](pathlib.Path("corpus"))' \
  "$root/tests/conftest.py"

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
install_package wheel dist/*.whl
check_installation wheel wheel/bin/pylbv run

install_package git "git+file://$root"
git/bin/pylbv init recipe
check_installation git recipe/run.sh

echo "Both installations work."
