"""The Python package from its source, on the built library, on a GPU if there is one."""

import json
import os
import subprocess
import sys

import built
import pytest

# ASan must be loaded before Python is, so under it one test runs the others in a new process.
collect_ignore_glob = ["test_python_*.py" if built.asan_environment() else "test_preloaded.py"]
os.environ["MINF_LIBRARY"] = str(built.LIBRARY)


@pytest.fixture(scope="session")
def tiny():
    return built.TINY


@pytest.fixture(scope="session")
def model(tiny, tmp_path_factory):
    import mini_infer

    template = tmp_path_factory.mktemp("chat") / "template.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    with mini_infer.Model(tiny, dtype="f32", threads=1, sequences=4, chat_template=template) as opened:
        yield opened


@pytest.fixture(scope="session")
def program(tiny):
    """The JSON that a command prints for the same model. tests/cli holds that to independent references."""

    def run(command, *flags, stdin=""):
        same = [] if command == "tokenize" else ["--dtype", "f32", "--threads", "1"]
        out = built.run(built.PROGRAM, command, tiny, *same, *flags, input=stdin)
        return json.loads(out) if "--json" in flags else [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture(scope="session")
def python(tiny):
    """Runs a script in a new interpreter, where `TINY` is the model's folder, and gives its output."""

    def run(script):
        script = f"import os, signal, sys, threading, time, mini_infer\nTINY = {str(tiny)!r}\n{script}"
        env = {**os.environ, **built.python_environment()}
        words = [sys.executable, "-c", script]
        result = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60, check=False)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
