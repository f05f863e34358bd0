#!/usr/bin/env bash
# Run the tests on all cores, installing what they need on first use. Arguments go to pytest.
# With --quick, they take two to three minutes.
set -eo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
[[ -n ${PYLBV_PYTHON:-} ]] || "$root/utils/set_up.sh" dev
source "$root/path.sh"
cd "$root"
exec "$PYLBV_PYTHON" -m pytest --numprocesses=auto --dist=loadfile "$@"
