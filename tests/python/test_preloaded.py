"""Runs this folder's tests on a library that was built with AddressSanitizer."""

import sys
from pathlib import Path

import built


def test_the_python_package_under_asan():
    files = sorted(Path(__file__).parent.glob("test_python_*.py"))
    built.run(
        sys.executable, "-m", "pytest", "--quiet", "--capture=sys", *files, env=built.asan_environment()
    )
