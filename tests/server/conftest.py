"""Fixtures for the server's tests, which run $MINF_BUILD/bin/mini-infer."""

import contextlib
import functools
import json
import shutil
import subprocess

import numpy as np
import openai
import pytest
from scripted_model import ScriptedModel
from server_process import PROGRAM, ROOT, TEMPLATE, TINY, Server, environment
from tool_cases import REPLIES

# f32, so that results hardly depend on what shares a step.
EXACT = ("--device", "cpu", "--threads", "1", "--dtype", "f32")


def pytest_configure(config):
    # The client marks `completions.create` as deprecated.
    config.addinivalue_line("filterwarnings", "ignore:deprecated$:DeprecationWarning:test_server_.*")


@pytest.fixture(scope="session")
def serve():
    """Starts a server of the test's own."""
    return lambda *flags, model=TINY, **options: Server(model, *EXACT, *flags, **options)


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Writes a model that costs almost nothing to run: one narrow, random layer with tiny's tokenizer."""

    def make(overflows_at=None, likeliest=()):
        folder, width = tmp_path_factory.mktemp("model"), 16
        shutil.copy(ROOT / TINY / "tokenizer.json", folder)
        config = json.loads((ROOT / TINY / "config.json").read_text())
        (folder / "config.json").write_text(
            json.dumps({**config, "n_embd": width, "n_head": 1, "n_layer": 1})
        )
        shapes = {"wte.weight": [config["vocab_size"], width], "wpe.weight": [config["n_positions"], width]}
        for name, *shape in [
            ("h.0.ln_1", 1), ("h.0.attn.c_attn", 1, 3), ("h.0.attn.c_proj", 1, 1), ("h.0.ln_2", 1),
            ("h.0.mlp.c_fc", 1, 4), ("h.0.mlp.c_proj", 4, 1), ("ln_f", 1),
        ]:  # fmt: skip
            shapes[f"{name}.weight"], shapes[f"{name}.bias"] = (
                [width * size for size in shape],
                [width * shape[-1]],
            )
        header, data, draw = {}, b"", np.random.default_rng(0)
        for name, shape in shapes.items():
            values = draw.normal(0, 0.3, shape).astype("<f4")
            if name == "wpe.weight" and overflows_at:
                values[overflows_at] = 3e38
            if name == "wte.weight":
                values[list(likeliest)] = 1
            if name == "ln_f.bias" and likeliest:
                values += 10
            header[name] = {
                "dtype": "F32",
                "shape": shape,
                "data_offsets": [len(data), len(data) + values.nbytes],
            }
            data += values.tobytes()
        text = json.dumps(header).encode()
        (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
        return folder

    return make


@pytest.fixture(scope="session")
def quick(make_model):
    return make_model()


@pytest.fixture(scope="session")
def server(serve):
    with serve("--chat-template", TEMPLATE) as shared:
        yield shared


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("scripted"), REPLIES)


@pytest.fixture(scope="session")
def scripted_server(serve, scripted):
    """The scripted model's server, with a template whose calls have that style."""
    with contextlib.ExitStack() as servers:
        start = functools.cache(
            lambda style: servers.enter_context(
                serve("--chat-template", scripted.template(style), model=scripted.folder)
            )
        )
        yield lambda style="tagged": start(style)


@pytest.fixture(scope="session")
def connect():
    """The `openai` client for a server, without retries or a proxy."""
    return lambda server, key="none": openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="session")
def client(server, connect):
    with connect(server) as opened:
        yield opened


@pytest.fixture(scope="session")
def command():
    """Runs one of the program's commands on the same model, to its end."""
    return lambda name, *flags, env=None: subprocess.run(
        [PROGRAM, name, TINY, *EXACT, *map(str, flags)],
        cwd=ROOT, env=environment(**env or {}), capture_output=True, text=True, timeout=60, check=False,
    )  # fmt: skip


@pytest.fixture(scope="session")
def run(command):
    """What `mini-infer run --json` gives."""
    return lambda prompt, *flags: json.loads(command("run", "-p", prompt, "--json", *flags).stdout)
