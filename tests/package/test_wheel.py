"""pip installs into new environments: a wheel made from the source distribution, and a git URL."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import built
import pytest
from built import run

pytestmark = pytest.mark.packaging
CPU_ONLY = {"CMAKE_ARGS": "-DMINF_CUDA=OFF"}
EXAMPLES = built.ROOT / "docs/examples/python"
TOOLS = built.ROOT / "tests/package/requirements.txt"
TYPED = """
import mini_infer
model = mini_infer.Model("name", quantize="int8")
reveal_type((model.generate("a"), model.generate([1]), model.generate(["a"]), model.score(["a"])))
reveal_type((model.tokenize("a"), model.tokenize(["a"]), model.chat([{"a": "b"}]), next(model.stream("a"))))
model.generate("a", max_tokens="5")  # type: ignore[call-overload]
mini_infer.Model(quantize="int3")  # type: ignore[arg-type]
"""


@pytest.fixture(autouse=True)
def only_what_is_installed(monkeypatch):
    for name in ["MINF_LIBRARY", "PYTHONPATH", "MYPYPATH"]:
        monkeypatch.delenv(name, raising=False)


def environment(folder, *install):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *install, env=CPU_ONLY)
    return folder / "bin"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """An environment with the wheel, Ray and mypy. `build` makes the wheel from the source distribution."""
    folder = tmp_path_factory.mktemp("wheel")
    programs = environment(folder / "environment", "-r", TOOLS)
    run(programs / "python", "-m", "build", "--outdir", folder, built.ROOT, env=CPU_ONLY, cwd=folder)
    [wheel] = folder.glob(f"mini_infer-{built.VERSION}-py3-none-linux_*.whl")
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    others = sorted(name.rpartition("/")[2] for name in names if not name.endswith((".py", "/")))
    assert others == ["libmini_infer.so", "mini-infer", "py.typed"]
    has_notice = any(name.endswith("/copyright.libjson-c-dev") for name in zipfile.ZipFile(wheel).namelist())
    assert has_notice == Path("/usr/share/doc/libjson-c-dev/copyright").exists()
    run(programs / "pip", "install", "--no-index", wheel)
    return programs


def check_installation(programs, generates, folder):
    generates(programs / "mini-infer")
    scores = generates(programs / "python", shutil.copy(EXAMPLES / "generate.py", folder))
    assert len(set(scores)) == 4
    script = "import mini_infer as m; print(m.__version__, m._library.find_library())"
    assert run(programs / "python", "-c", script, cwd=folder).startswith(
        f"{built.VERSION} {programs.parent}/"
    )


def test_the_wheel(tools, generates, tmp_path):
    check_installation(tools, generates, tmp_path)


def test_from_a_git_url(git_url, generates, tmp_path):
    programs = environment(tmp_path / "environment", f"git+{git_url}")
    check_installation(programs, generates, tmp_path)
    run(programs / "pip", "uninstall", "--yes", "mini-infer")
    assert list(programs.parent.rglob("*mini?infer*")) == []


def test_users_get_the_types(tools, tmp_path):
    said = run(tools / "mypy", "--strict", "-c", TYPED, cwd=tmp_path)
    said = said.replace("mini_infer._results.", "").replace("builtins.", "")
    assert "tuple[Generation, Generation, list[Generation], list[Score]]" in said
    assert "tuple[list[int], list[list[int]], Generation, Piece]" in said


def test_ray_workers_give_the_programs_scores(tools, model, tmp_path):
    passage = (built.ROOT / "tests/models/passage.txt").read_text()
    texts = [None, "a", "naïve 日本語", passage * 2, *(passage[start : start + 80] for start in range(60))]
    rows = [json.dumps({"id": number, "text": text}) for number, text in enumerate(texts)]
    (tmp_path / "texts.jsonl").write_text("\n".join(rows))
    words = [model, "texts.jsonl", "scores", "--workers", 2, "--batch-size", 8]
    run(tools / "python", shutil.copy(EXAMPLES / "score_with_ray.py", tmp_path), *words, cwd=tmp_path)

    lines = [line for file in (tmp_path / "scores").iterdir() for line in file.read_text().splitlines()]
    empty, *scored = sorted(map(json.loads, lines), key=lambda row: row["id"])
    assert empty == {"id": 0, "text": None, "logprob": None, "scored_tokens": None, "perplexity": None}
    expected = run(tools / "mini-infer", "score", model, "--format", "jsonl", input="\n".join(rows[1:]))
    for row, record in zip(scored, map(json.loads, expected.splitlines()), strict=True):
        for name in ["logprob", "perplexity"]:
            record[name] = record[name] and pytest.approx(record[name], rel=2e-3)
        assert row == record
