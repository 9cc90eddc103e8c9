"""The mini-infer program on a hub name: the mock serves the bundled checkpoint."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest
from hub_client import NAME, WEIGHTS, contents

TINY = Path(__file__).resolve().parents[2] / "models/tiny"


@pytest.fixture
def start(client, hub):
    hub.publish(NAME, {path.name: path.read_bytes() for path in TINY.iterdir() if path.is_file()})

    def start(model, stderr=subprocess.PIPE):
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
