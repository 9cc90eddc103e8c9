"""Whole jobs: lm-evaluation-harness, the soak, the load generator, and replicas behind nginx."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest
from server_process import PATIENCE, ROOT, Client, environment, raw_post, wait_until
from soak import soak

TASK = ROOT / "tests/server/harness_task"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


def python(*arguments, **options):
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def flat(items):
    return [part for item in items for part in (item if isinstance(item, list) else [item])]


@pytest.mark.skipif(
    not importlib.util.find_spec("lm_eval"), reason="needs pip install 'lm_eval[api]==0.4.13'"
)
def test_the_harness_scores_as_with_transformers(server, tmp_path):
    settings = f"base_url={server.url}/v1/completions,max_length=512,batch_size=5,num_concurrent=3"
    env = environment(HF_HOME=str(tmp_path), HF_DATASETS_OFFLINE="1", no_proxy="127.0.0.1")
    found = json.loads(python("score.py", "local-completions", settings, cwd=TASK, env=env))
    expected = json.loads((TASK / "transformers.json").read_text())
    assert found.keys() == expected.keys()
    for task, result in expected.items():
        assert found[task]["scores"] == pytest.approx(result["scores"], rel=1e-5)
        assert flat(found[task]["responses"]) == [
            pytest.approx(one, abs=2e-4) if isinstance(one, float) else one
            for one in flat(result["responses"])
        ]
    assert 0 < expected["last_word"]["scores"]["acc,none"] < 1  # so greediness is tested both ways


def test_a_soak(quick):
    measured = soak(20_000, quick, "--threads", 1, "--speculate", "auto", "--deterministic")
    assert measured["reused_tokens_total"] > 0
    assert measured["drafted_tokens_total"] > measured["accepted_tokens_total"] > 0


def test_the_load_generator_counts_what_the_server_does(serve):
    with serve() as server:
        output = python(
            ROOT / "tools/server/load.py",
            server.url,
            "--clients=1,3",
            "--seconds=0.1",
            "--max-tokens=10",
            "--spread=0",
        )
        rows = [json.loads(line) for line in output.splitlines()]
        assert [row["clients"] for row in rows] == [1, 3]
        warming = 1 + 3
        assert server.metrics()["generated_tokens_total"] == 10 * (
            warming + sum(row["requests"] for row in rows)
        )


@contextlib.contextmanager
def nginx(folder, replicas):
    """The shipped configuration, with nothing changed but its ports."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        front = Client(free.getsockname()[1])
    text = (ROOT / "tools/server/nginx.conf").read_text()
    for shipped, port in zip((8000, 8001, 8002), (front.port, *(one.port for one in replicas)), strict=True):
        assert text.count(f"127.0.0.1:{shipped} ") + text.count(f"127.0.0.1:{shipped};") == 1
        text = text.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{port}")
    (folder / "nginx.conf").write_text(text)
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            yield front
        finally:
            process.terminate()


@pytest.mark.skipif(not NGINX, reason="needs nginx")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_replica_ends_under_load(serve, tmp_path, number):
    body = {"prompt": "It", "max_tokens": 40, "temperature": 0}
    done, texts, broken = threading.Event(), [], []

    def work(stream):
        for _ in range(5000):
            try:
                data = front.data("/v1/completions", {**body, "stream": stream})
                texts.append("".join(part["choices"][0]["text"] for part in (data if stream else [data])))
            except IncompleteRead:
                broken.append(stream)
            if done.is_set():
                return

    with (
        serve() as doomed,
        serve() as survivor,
        nginx(tmp_path, [doomed, survivor]) as front,
        ThreadPoolExecutor(8) as pool,
    ):
        expected = survivor.complete(**body)["choices"][0]["text"]
        workers = [pool.submit(work, stream) for stream in [False, True] * 4]
        try:
            for replica in (survivor, doomed):
                wait_until(
                    lambda one=replica: (
                        (now := one.metrics())["request_seconds_count"] > 10 and now["requests"]
                    )
                )
            doomed.process.send_signal(number)
            doomed.expected = doomed.process.wait(PATIENCE)
            enough = len(texts) + 50
            wait_until(lambda: len(texts) > enough or any(worker.done() for worker in workers))
        finally:
            done.set()
        for worker in workers:
            worker.result()
    assert set(texts) == {expected}
    # Only a stream that had begun cannot be sent again, and its client sees it break.
    assert (
        (doomed.expected, broken) == (0, [])
        if number == signal.SIGTERM
        else broken in [[True] * i for i in range(5)]
    )


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_guards_and_leaving_work_through_nginx(serve, tmp_path):
    with serve() as first, serve() as second, nginx(tmp_path, [first, second]) as front:
        assert front.ask("/v1/models", headers={"Origin": "https://page.example"}).status == 403
        assert front.ask("/v1/models", headers={"Host": "page.example"}).status == 403
        assert front.data("/tokenize", {"prompt": " the" * 500_000})["count"] == 500_000
        with front.send(
            raw_post(
                "/v1/completions",
                {"prompt": "a", "n": 128, "max_tokens": 500, "ignore_eos": True, "stream": True},
            )
        ) as sock:
            assert sock.recv(12) == b"HTTP/1.1 200"
        assert sum(one.wait_until_idle()["generated_tokens_total"] for one in (first, second)) < 32_000
