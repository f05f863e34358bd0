# shellcheck shell=bash
# Source this file to put the steps and tools on PATH, with a Python that has pylbv.
# That Python is $PYLBV_PYTHON if set, and otherwise the one in .venv/, which is created on first use.

PYLBV_ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" && pwd -P)
if [[ -z ${PYLBV_PYTHON:-} ]]; then
  "$PYLBV_ROOT/utils/set_up.sh" || return
  PYLBV_PYTHON=$PYLBV_ROOT/.venv/bin/python
elif ! command -v "$PYLBV_PYTHON" >/dev/null; then
  echo "ERROR: PYLBV_PYTHON is '$PYLBV_PYTHON', which cannot be run; name a Python that has pylbv, or unset it" >&2
  return 1
fi
PYLBV_PYTHON=$(command -v "$PYLBV_PYTHON")
[[ $PYLBV_PYTHON == /* ]] || PYLBV_PYTHON=$PWD/$PYLBV_PYTHON
export PYLBV_ROOT PYLBV_PYTHON
export PATH=$PYLBV_ROOT/steps:$PYLBV_ROOT/utils:$PYLBV_ROOT/local:${PYLBV_PYTHON%/*}:$PATH
export PYTHONUTF8=1 # whatever the locale

# Steps run their own thread pools, and idle BLAS threads would busy-wait on the same cores.
export OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

# glibc would release each utterance's arrays to the kernel, and then page-fault them in again.
export MALLOC_MMAP_THRESHOLD_=$((16 << 20)) MALLOC_TRIM_THRESHOLD_=$((64 << 20))
