"""Nothing that happens to one request can end the server."""

import contextlib
import http.client
import itertools
import mmap
import re

import pytest
from server_process import PROGRAM, ROOT, TEMPLATE

EXITS = re.compile(r"\b(_?exit|_Exit|quick_exit|abort|assert|errx?|raise)\s*\(|_Noreturn")
MANY = 1 << 30

SAMPLED = {"max_tokens": 3, "seed": 1, "n": 2, "top_p": 0.9, "stop": ["zzz"], "logit_bias": {"5": 1}}
SAMPLED |= {"min_tokens": 1, "stop_token_ids": [9], "allowed_token_ids": [5, 6, 7]}
COMPLETION = {**SAMPLED, "prompt": ["Un café", [5, 6]], "echo": True, "logprobs": 1, "ignore_eos": True}
MESSAGES = [{"role": "system", "content": []}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
CHAT = {**SAMPLED, "model": "any", "messages": MESSAGES, "logprobs": True, "top_logprobs": 1}
# Without arguments and tools, which json-c would parse: it does not survive every failed allocation.
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": ""}
RESPONSE = {"input": [*MESSAGES, CALL], "max_output_tokens": 3, "seed": 1}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def reach(path, found):
    """Adds the file, the project's headers that it includes, and their sources."""
    if path.exists() and path not in found:
        found.add(path)
        for name in re.findall(r'#include "(.*)"', path.read_text("utf-8")):
            reach(ROOT / name, found)
            reach((ROOT / name).with_suffix(".c"), found)
    return found


def exiting(paths):
    reached = set().union(*(reach(path, set()) for path in paths))
    return sorted(path.name for path in reached if EXITS.search(re.sub("//.*", "", path.read_text("utf-8"))))


def test_only_start_up_code_can_reach_an_exit():
    files = list((ROOT / "tools/server").rglob("*.[ch]"))
    assert "terminal.c" in exiting([ROOT / "tools/server/serve.c"])
    assert files
    assert exiting(path for path in files if path.name != "serve.c") == []


@pytest.fixture
def faulty(serve, quick, tmp_path):
    """A server, and the counts [passes, failures] that govern its next allocations."""
    path = tmp_path / "faults"
    path.write_bytes(bytes(8))
    flags = ("--chat-template", TEMPLATE, "--prefix-reuse", "off", "--access-log")
    program = PROGRAM.with_name("serve_with_faults")
    with (
        path.open("r+b") as file,
        mmap.mmap(file.fileno(), 0) as shared,
        memoryview(shared).cast("i") as counts,
        serve(*flags, model=quick, program=program, env={"MINF_FAULTS": str(path)}) as server,
    ):
        yield server, counts


def content(response):
    """What an answer says, however a stream was cut into events. None for an error."""
    if response.status != 200:
        assert response.status in (500, 503), response.text
        assert not response.data or response.data["error"]["type"] == "server_error"
        return None
    if response.data is None:
        return re.findall(r"^mini_infer_(?!responses)\w+", response.text, re.MULTILINE)
    if isinstance(response.data, dict):
        return {key: value for key, value in response.data.items() if key not in ("id", "created")}
    *events, last = response.data
    if "error" in last:
        assert last["error"]["type"] == "server_error"
        return None
    if "response" in last:
        return [item["content"] for item in last["response"]["output"]]
    texts = {}
    for choice in (event["choices"][0] for event in events):
        text = choice["text"] if "text" in choice else choice["delta"].get("content", "")
        texts[choice["index"]] = texts.get(choice["index"], "") + text + (choice["finish_reason"] or "")
    return texts, last["usage"]


@pytest.mark.parametrize("failures", [1, MANY], ids=["once", "from-then-on"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", COMPLETION),
        ("/v1/completions", {**COMPLETION, **STREAM}),
        ("/v1/chat/completions", CHAT),
        ("/v1/chat/completions", {**CHAT, **STREAM, "continue_final_message": True}),
        ("/v1/responses", {**RESPONSE, **STREAM}),
        ("/tokenize", {"prompt": "Un café", "add_special_tokens": False}),
        ("/detokenize", {"tokens": [5, 6]}),
        ("/v1/models", None),
        ("/metrics", None),
    ],
)
def test_each_failed_allocation_gives_an_error_or_the_whole_answer(faulty, path, body, failures):
    server, counts = faulty
    whole, errors = content(server.ask(path, body)), 0
    assert whole
    for passes in itertools.count():
        counts[0], counts[1] = passes, failures
        found = None
        # A stream for whose error there is no memory either is cut off.
        cut_off = (http.client.IncompleteRead, ConnectionError) if failures > 1 else ()
        with contextlib.suppress(*cut_off):
            found = content(server.ask(path, body))
        assert found in (None, whole)
        errors += found is None
        if counts[1] == failures:
            assert found == whole
            break
    counts[0] = MANY
    assert errors > 1
    server.wait_until_idle()
