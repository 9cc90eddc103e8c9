"""The build under test: $MINF_BUILD, or build/."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("MINF_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "bin/mini-infer"
LIBRARY = BUILD / "lib/libmini_infer.so"
HEADER = ROOT / "engine/include/mini_infer.h"
TINY = ROOT / "models/tiny"
VERSION = re.search(r"mini-infer VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def run(*words, env=None, status=0, **options):
    """The output of a command that must end with that status. `env` adds to the environment."""
    env = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    words = [str(word) for word in words]
    result = subprocess.run(
        words, env=env, capture_output=True, text=True, timeout=1200, check=False, **options
    )
    assert result.returncode == status, f"{' '.join(words)}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def cached(name, build=BUILD):
    """A variable of the CMake cache."""
    return re.search(rf"^{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def asan_environment():
    """What Python needs to load a library that was built with AddressSanitizer. It frees little at exit."""
    found = re.search(r"/\S*/libasan\S*", run("ldd", LIBRARY)) if LIBRARY.exists() else None
    return {"LD_PRELOAD": found[0], "ASAN_OPTIONS": "detect_leaks=0"} if found else {}


def python_environment():
    """For a Python that imports the package from its source."""
    return {"PYTHONPATH": str(ROOT / "tools/python"), "MINF_LIBRARY": str(LIBRARY), **asan_environment()}
