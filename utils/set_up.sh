#!/usr/bin/env bash
# Make .venv/ in the checkout and install pylbv into it, unless that is already done for this pyproject.toml.
#
# usage: utils/set_up.sh [dev] [phones] [neural] [gpu]
set -eo pipefail

root=$(dirname -- "$(dirname -- "$(readlink -f -- "$0")")")
venv=$root/.venv
project=$(cksum <"$root/pyproject.toml")

fail() {
  echo "ERROR: $*" >&2
  exit 1
}

for extra; do
  case $extra in
  dev | phones | neural | gpu) ;;
  --help | -h) exec sed -n '2,4s/^# \{0,1\}//p' "$0" ;;
  *) fail "there is no extra '$extra'; choose from dev, phones, neural and gpu" ;;
  esac
done

# Sets `installed_*` from the record of the last installation, and `extras` to its extras and the requested ones.
is_installed() {
  installed_root=$root installed_project='' installed_extras=''
  if [[ -f $venv/.installed ]]; then
    { IFS= read -r installed_root && read -r installed_project && read -r installed_extras; } <"$venv/.installed" || true
  fi
  extras=$installed_extras
  for extra; do [[ ,$extras, == *",$extra,"* ]] || extras+=${extras:+,}$extra; done
  is_intact && [[ $installed_project == "$project" && $installed_extras == "$extras" ]]
}

# The environment has not been moved, lost its Python, or been left by an interrupted installation.
is_intact() { [[ $installed_root == "$root" && -x $venv/bin/python && ! -e $venv/.installing ]]; }

if is_installed "$@"; then exit 0; fi

# is_new_enough PYTHON prints its real path. It runs in the checkout, where pyenv reads .python-version.
read -r version <"$root/.python-version"
is_new_enough() {
  (cd "$root" && "$1" -c "import sys; sys.version_info < (${version/./, }) and sys.exit(1); print(sys.executable)") 2>/dev/null
}

# That version comes first, since a later one may have no builds of our dependencies yet.
for name in "python$version" python3 ''; do
  [[ -n $name ]] || fail "pylbv needs Python $version; install it and put it on PATH"
  python=$(PATH=${PATH//"$venv/bin:"/} is_new_enough "$name") && break
done

if ! { mkdir -p "$venv" && : >>"$venv/.lock"; } 2>/dev/null; then
  fail "cannot write to $venv; use a writable checkout, or set PYLBV_PYTHON to a Python that has pylbv"
fi
exec 9>>"$venv/.lock"
# No library is installed yet, and macOS has no flock(1).
acquire_lock() { "$python" -BPc "from fcntl import *; flock(9, $1)"; }
if ! acquire_lock 'LOCK_EX | LOCK_NB' 2>/dev/null; then
  echo "Waiting for another installation into $venv." >&2
  acquire_lock LOCK_EX 2>/dev/null || fail "cannot lock files in $venv; move the checkout, or set PYLBV_PYTHON"
fi
if is_installed "$@"; then exit 0; fi

echo "Installing pylbv${extras:+[$extras]} into $venv; this is done once." >&2
log=$venv/install.log
if ! is_intact || ! is_new_enough "$venv/bin/python" >/dev/null; then
  : >"$venv/.installing"
  find "$venv/" -mindepth 1 ! -path "*/.venv/.lock" ! -path "*/.venv/.install*" -delete
  "$python" -m venv "$venv" >"$log" 2>&1 ||
    fail "$python cannot make a virtual environment (see $log); on Debian and Ubuntu, install python3-venv"
  # Python, numba and matplotlib then keep their caches in .venv/ too, and not among the sources or in $HOME.
  # That hides the standard library's own bytecode, so it is written even under PYTHONDONTWRITEBYTECODE.
  site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  printf '%s; ' 'import os, sys' 'sys.pycache_prefix = sys.prefix + "/cache"' 'sys.dont_write_bytecode = False' \
    'os.environ.setdefault("NUMBA_CACHE_DIR", sys.prefix + "/cache/numba")' \
    'os.environ.setdefault("MPLCONFIGDIR", sys.prefix + "/cache/matplotlib")' >"$site/caches.pth"
fi

: >"$venv/.installing"
[[ -x $venv/bin/pip ]] || "$venv/bin/python" -m ensurepip >>"$log" 2>&1 || true # if it is needed, pip says so next

# ONNX Runtime's two builds own the same files, so `gpu` is no extra of pip's: its build is written last, every time.
install_packages() {
  local pip=("$venv/bin/python" -m pip install) extra pip_extras='' runtime_version
  for extra in ${extras//,/ }; do [[ $extra == gpu ]] || pip_extras+=${pip_extras:+,}$extra; done
  "${pip[@]}" --editable ".${pip_extras:+[$pip_extras]}" || return
  [[ ,$extras, == *,gpu,* ]] || return 0
  runtime_version=$("$venv/bin/python" -c 'from importlib.metadata import version; print(version("onnxruntime"))')
  "${pip[@]}" "onnxruntime-gpu[cuda,cudnn]==$runtime_version" &&
    "${pip[@]}" --force-reinstall --no-deps "onnxruntime-gpu==$runtime_version"
}
status=0
(cd "$root" && install_packages) >"$log" 2>&1 || status=$?
if ((status)); then
  tail -n 15 "$log" >&2
  # When pip only fails to get an extra, what was there before still works.
  if ((status == 1)) && ! grep -qE 'Installing collected|cancelled' "$log"; then rm "$venv/.installing"; fi
  fail "the installation failed (see $log); fix that and run the same command again"
fi
printf '%s\n' "$root" "$project" "$extras" >"$venv/.installed"
rm "$venv/.installing"
