import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numba

import pylbv

SOURCE = "from pylbv.base.compiling import compile_with_numba as jit\n@jit()\ndef double(x):\n    return 2 * x\n"


def test_compile_with_numba_works_without_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "loops.py").write_text(SOURCE)
    (tmp_path / "__pycache__").touch()  # a file in place of a directory stops root too, as permissions would not
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "__pycache__"))
    double = runpy.run_path(str(tmp_path / "loops.py"))["double"]
    assert double(21) == 42
    assert double.stats.cache_path is None


def test_compile_with_numba_loads_cached_code_without_the_compiler(tmp_path, monkeypatch):
    """numba.np.linalg is among the many modules that the compiler's start-up imports."""
    (tmp_path / "loops.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    assert import_module("loops").double(1) == 2
    program = "import sys, loops; print(loops.double(21), 'numba.np.linalg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split() == [b"42", b"False"]


def test_only_compiling_module_calls_njit():
    sources = Path(pylbv.__file__).parent.rglob("*.py")
    assert [file.name for file in sources if "njit" in file.read_text(encoding="utf-8")] == ["compiling.py"]
