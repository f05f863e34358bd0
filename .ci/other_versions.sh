#!/usr/bin/env bash
# Run the quick tests in separate environments: with the lowest versions that pyproject.toml allows, and with the
# newest available Python that all our dependencies have wheels for, if that is later than .python-version.
#
# usage: .ci/other_versions.sh [PYTHON]      PYTHON, by default .venv's, runs the lowest versions
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd -P)
python=$(command -v "${1:-$root/.venv/bin/python}")
[[ $python == /* ]] || python=$PWD/$python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root"
unset PYTHONPATH
export NUMBA_CACHE_DIR=$work/numba UV_PYTHON_DOWNLOADS=never UV_HTTP_TIMEOUT=180 UV_LINK_MODE=copy

"$python" -m pip install --quiet --target "$work/uv" uv
uv() { "$work/uv/bin/uv" --quiet "$@"; }

# install_dependencies NAME OPTION...
install_dependencies() {
  uv pip install --python "$work/$1" --only-binary :all: --requirements pyproject.toml "${@:2}"
}

run_quick_tests() {
  uv pip install --python "$work/$1" --no-deps --editable .
  echo "== The quick tests with the $1 versions, on $("$work/$1/bin/python" --version)"
  PYLBV_PYTHON=$work/$1/bin/python tests/run.sh --quick --quiet --disable-warnings
}

# Print the path of Python 3.MINOR: this machine's or, with micromamba, conda-forge's.
find_python() {
  "python3.$1" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  micromamba create --quiet --yes --prefix "$work/3.$1" --channel conda-forge "python=3.$1" &>/dev/null &&
    echo "$work/3.$1/bin/python"
}

uv venv --python "$python" "$work/lowest"
install_dependencies lowest --resolution lowest-direct
install_dependencies lowest --extra dev # which upgrades nothing
run_quick_tests lowest

# Python 3.MINOR comes out in October of the year 2011 + MINOR.
for ((minor = $(date +%Y) - 2011; minor > $(cut -d. -f2 .python-version); minor--)); do
  rm -rf "$work/newest"
  if newest=$(find_python "$minor") && uv venv --python "$newest" "$work/newest" &&
    install_dependencies newest --extra dev 2>/dev/null; then
    run_quick_tests newest
    exit
  fi
  echo "Python 3.$minor, or a dependency's wheel for it, is not available."
done
echo "So .python-version is the newest, and all the tests run on it."
