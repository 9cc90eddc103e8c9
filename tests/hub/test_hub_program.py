"""The mini-infer program on a hub name: the mock serves the bundled checkpoint."""

import json
import os
import pty
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from hub_client import NAME, WEIGHTS, contents

TINY = Path(__file__).resolve().parents[2] / "models/tiny"
TINY_FILES = {path.name: path.read_bytes() for path in TINY.iterdir() if path.is_file()}


@pytest.fixture
def start(client, hub):
    hub.publish(NAME, TINY_FILES)

    def start(model, *flags, stderr=subprocess.PIPE):
        command = [
            client.driver.with_name("mini-infer"),
            "run",
            model,
            "-p",
            "It was",
            "-n",
            "8",
            "--device",
            "cpu",
            *flags,
        ]
        env = client.env | {"TERM": "xterm"}
        return subprocess.Popen(
            command, env=env, cwd=client.home, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    return start


def text_of(process):
    text, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return text


def test_ctrl_c_during_the_progress_bar_and_a_second_run(client, storage, start):
    storage.fault("GET", WEIGHTS, times=1, stall_after=1_000_000)
    screen, terminal = pty.openpty()
    with start(NAME, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"44%[^\r]*model.safetensors", shown):
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) != 0
    os.close(screen)
    client.assert_incomplete()

    assert text_of(start(NAME)) == text_of(start(TINY)) != ""
    assert storage.gets(WEIGHTS) == [None, "bytes=1000000-"]
    assert contents(client.fetch("offline")).keys() == {"config.json", "tokenizer.json", WEIGHTS}


def publish_changed(hub, file, **changes):
    hub.publish(NAME, TINY_FILES | {file: json.dumps(json.loads(TINY_FILES[file]) | changes).encode()})


@pytest.mark.parametrize(
    ("file", "field", "value"),
    [
        ("config.json", "model_type", "bert"),
        ("config.json", "quantization_config", {"bits": 4}),
        ("tokenizer.json", "normalizer", {"type": "Lowercase"}),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights(hub, storage, start, file, field, value):
    publish_changed(hub, file, **{field: value})
    process = start(NAME)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert f"{file}: {field}" in errors
    assert storage.gets(WEIGHTS) == []


def test_an_unsupported_tokenizer_does_not_matter_when_another_is_given(hub, start):
    publish_changed(hub, "tokenizer.json", normalizer={"type": "Lowercase"})
    assert text_of(start(NAME, "--tokenizer", TINY)) == text_of(start(TINY))


@pytest.mark.parametrize("extras", [[], ["tokenizer.json"], ["config.json", "tokenizer.json"]])
def test_an_adapter_by_hub_name(hub, start, extras):
    """It replaces the last norm's bias, which is enough to change the text."""
    bias = {"dtype": "F32", "shape": [128], "data_offsets": [0, 512]}
    header = json.dumps({"base_model.model.transformer.ln_f.bias": bias}).encode()
    files = {
        "adapter_config.json": json.dumps({"base_model_name_or_path": NAME}).encode(),
        "adapter_model.safetensors": struct.pack(f"<Q{len(header)}s128f", len(header), header, *range(128)),
    }
    hub.publish("someone/adapter", files | {name: TINY_FILES[name] for name in extras})
    text = text_of(start("someone/adapter"))
    assert text != text_of(start(TINY))
    requests = len(hub.requests)
    assert text_of(start("someone/adapter")) == text_of(start(NAME, "--lora", "someone/adapter")) == text
    assert len(hub.requests) == requests


def test_sentence_transformers_files_come_with_the_model(client, hub):
    fixtures = TINY.parents[1] / "tests/fixtures/checkpoints"
    reference = json.loads((fixtures / "embedding_references.json").read_text())["sentence"]
    paths = [path for path in (fixtures / "sentence").rglob("*") if path.is_file()]
    hub.publish(NAME, {str(path.relative_to(fixtures / "sentence")): path.read_bytes() for path in paths})
    command = [
        client.driver.with_name("mini-infer"),
        "embed",
        NAME,
        "-p",
        reference["text"],
        "--dtype",
        "f32",
    ]
    for flags in ([], ["--offline"]):
        result = subprocess.run(
            [*command, *flags], env=client.env, capture_output=True, timeout=60, check=True
        )
        assert json.loads(result.stdout)["embedding"] == pytest.approx(reference["embedding"], abs=1e-4)
    assert any(request.path.endswith("/1_Pooling/config.json") for request in hub.requests)
    assert hub.gets("config_sentence_transformers.json") == hub.gets("sentence_bert_config.json") == [None]
