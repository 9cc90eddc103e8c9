"""Includes run one way: each part of the tree may include only itself and what lies beneath it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCES = {".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"}
BASE = r"engine/base/.*"
INTERFACE = r"kernels/[^/]*"  # the back-end interface
BACK_END = r"kernels/(\w+)/\1_backend\.h"  # the one header through which the engine reaches each
PUBLIC = r"engine/include/mini_infer\.h"
FLOOR = [r"tools/common/.*", BASE, PUBLIC]
SERVER_FLOOR = [r"tools/server/[^/]*", *FLOOR]
LAB_ONLY = [r"(kernels|loaders|models)/.*", r"engine/(api/model|sizing)\.h"]

# A file, and what it may include. The first row that matches counts.
RULES = [
    (PUBLIC, []),
    (BASE, [BASE]),
    (INTERFACE, [INTERFACE, BASE]),
    (r"kernels/cuda/.*", [r"kernels/cuda/.*", INTERFACE, BASE]),
    (r"kernels/reference/.*", [r"kernels/reference/.*", INTERFACE, BASE]),
    (r"kernels/cpu/.*", [r"kernels/(cpu|reference)/.*", INTERFACE, BASE]),
    (r"loaders/.*", [r"loaders/.*", BASE]),
    (r"models/.*", [r"(models|loaders)/.*", INTERFACE, BASE]),
    (r"engine/grammar/.*", [r"(engine/grammar|loaders)/.*", BASE]),
    (r"engine/.*", [r"(engine|models|loaders)/.*", INTERFACE, BACK_END]),
    (r"tools/common/.*", FLOOR),
    (r"tools/report/.*", [r"tools/report/.*", *FLOOR]),
    (r"tools/cli/.*", [r"tools/(cli|report)/.*", *FLOOR]),
    (r"tools/server/serve\.c", [r"tools/server/.*", *FLOOR]),
    (r"tools/server/http/.*", [r"tools/server/(http|openai)/.*", *SERVER_FLOOR]),
    (r"tools/server/(openai|worker)/.*", [r"tools/server/openai/.*", *SERVER_FLOOR]),
    (r"tools/server/.*", SERVER_FLOOR),
    (r"tools/batch/.*", [r"tools/(batch|server/openai)/.*", *SERVER_FLOOR]),
    (r"tools/lab/.*", [r"tools/(lab|report)/.*", *LAB_ONLY, *FLOOR]),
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
        ("tools/cli/run.c", '#include "engine/engine.h"'),
        ("tools/cli/main.c", '#include "tools/lab/ops/lab.h"'),
        ("tools/common/help.c", '#include "tools/cli/generation.h"'),
        ("tools/common/session.c", '#include "tools/report/html.h"'),
        ("tools/common/input.c", '#include "loaders/json.h"'),
        ("tools/report/page.c", '#include "tools/cli/bench/bench.h"'),
        ("tools/server/serve.c", '#include "tools/cli/generation.h"'),
        ("tools/server/serve.c", '#include "kernels/backend.h"'),
        ("tools/server/service.h", '#include "tools/server/openai/body.h"'),
        ("tools/server/worker/stepper.c", '#include "tools/server/http/routes.h"'),
        ("tools/lab/ops/probe.c", '#include "tools/cli/generation.h"'),
        ("tools/lab/ops/probe.c", '#include "tools/server/http/routes.h"'),
        ("engine/engine.c", '#include "kernels/cuda/tuning/tuning_backend.h"'),
        ("engine/engine.c", '#include "kernels/cuda/cpu_backend.h"'),
        ("engine/engine.c", '#include "tools/common/terminal.h"'),
        ("loaders/json.c", "# include <kernels/plan.h>"),
        ("loaders/json.c", '#include "loaders/../models/load/model.h"'),
        ("models/gpt2.c", '#include "kernels/cpu/cpu_backend.h"'),
        ("kernels/plan.c", '#include "kernels/cuda/cuda_backend.h"'),
        ("engine/base/error.c", '#include "engine/include/mini_infer.h"'),
    ],
)
def test_a_wrong_way_is_caught(file, line):
    assert [allowed(file, header) for header in includes(line)] == [False]


def test_the_floor_names_no_command():
    files = list((ROOT / "tools/common").glob("*.[ch]"))
    assert files
    assert [
        path.name
        for path in files
        if re.search(r"&\w+_command\b|extern const Command", path.read_text("utf-8"))
    ] == []
