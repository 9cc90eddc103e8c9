"""Includes run one way: each part of the tree may include only itself and what lies beneath it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCES = {".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"}
BASE = r"engine/base/.*"
SEAM = r"kernels/[^/]*"
PUBLIC = r"engine/include/mini_infer\.h"

# A file, and what it may include. The first row that matches counts.
RULES = [
    (PUBLIC, []),
    (BASE, [BASE]),
    (SEAM, [SEAM, BASE]),
    (r"kernels/cuda/.*", [r"kernels/cuda/.*", SEAM, BASE]),
    (r"kernels/reference/.*", [r"kernels/reference/.*", SEAM, BASE]),
    (r"kernels/cpu/.*", [r"kernels/(cpu|reference)/.*", SEAM, BASE]),
    (r"loaders/.*", [r"loaders/.*", BASE]),
    (r"models/.*", [r"(models|loaders)/.*", SEAM, BASE]),
    (r"engine/.*", [r"(engine|models|loaders)/.*", SEAM, r"kernels/.*/\w+_backend\.h"]),
    (r"tools/lab/.*", [r"(tools|kernels|loaders|models)/.*", r"engine/(api/model|sizing)\.h", BASE, PUBLIC]),
    (r"tools/.*", [r"tools/.*", PUBLIC]),
]


def includes(text):
    """The project's own headers that the text includes, however it writes them."""
    named = re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.MULTILINE)
    return [name for quote, name in named if quote == '"' or (ROOT / name).is_file()]


def allowed(file, header):
    beneath = next((headers for pattern, headers in RULES if re.fullmatch(pattern, file)), [])
    return ".." not in header and any(re.fullmatch(pattern, header) for pattern in beneath)


@pytest.mark.parametrize("part", ["engine", "kernels", "loaders", "models", "tools"])
def test_includes_run_one_way(part):
    files = [path for path in (ROOT / part).rglob("*") if path.suffix in SOURCES]
    edges = [
        (str(path.relative_to(ROOT)), name) for path in files for name in includes(path.read_text("utf-8"))
    ]
    assert edges
    assert [edge for edge in edges if not allowed(*edge)] == []


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("tools/cli/run.c", '#include "engine/base/error.h"'),
        ("loaders/json.c", "# include <kernels/plan.h>"),
        ("loaders/json.c", '#include "loaders/../models/load/model.h"'),
        ("models/gpt2.c", '#include "kernels/cpu/cpu_backend.h"'),
        ("kernels/plan.c", '#include "kernels/cuda/cuda_backend.h"'),
        ("engine/base/error.c", '#include "engine/include/mini_infer.h"'),
    ],
)
def test_a_wrong_way_is_caught(file, line):
    assert [allowed(file, header) for header in includes(line)] == [False]
