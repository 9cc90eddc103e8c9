"""Mixed requests on loopback, with bad input and clients that leave: none may be lost, and nothing may leak.

python tests/server/soak.py REQUESTS MODEL [FLAGS] runs it by hand; the flags are those of `mini-infer serve`.
"""

import collections
import contextlib
import json
import random
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server_process import TEMPLATE, Server, raw_post

ROUND, CLIENTS = 4000, 16  # memory is read after each round of requests
COMPLETE = "/v1/completions"
SHARED = list(range(300, 370))  # more than a page, for prefix reuse
BAD_BODIES = [
    b'{"prompt": "cut short',
    b'{"prompt": "\xff"}',
    {"prompt": [1, 2, 10**8]},
    {"prompt": [[1], [2], [10**8]], "stream": True},
    {"prompt": "a", "temperature": -1},
    {"prompt": "a", "max_tokens": 10**6},
    {"prompt": ["a", 5], "stop": ["x"], "logprobs": 2},
    {"prompt": "a", "logit_bias": {"100000000": 1}},
]


class Visitor:
    """Each method sends one request and checks that the answer is to that one. It returns the status."""

    def __init__(self, server, seed, letters):
        self.server, self.random, self.letters = server, random.Random(seed), letters
        self.connection = server.connect()

    def data(self, path, body):
        return self.server.data(path, body, connection=self.connection)

    def forced(self, most=4):
        """A body that allows only one continuation, and that continuation."""
        letter, count = self.random.choice(list(self.letters)), self.random.randint(1, most)
        return {"max_tokens": count, "logit_bias": {self.letters[letter]: 100}}, letter * count

    def complete(self):
        body, text = self.forced()
        prompt = f"{self.random.randrange(1000)}é"
        answer = self.data(COMPLETE, {**body, "prompt": prompt, "echo": True})
        assert answer["choices"][0]["text"] == prompt + text
        return 200

    def stream(self):
        body, text = self.forced()
        events = self.data(COMPLETE, {**body, "prompt": "It", "stream": True})
        assert "".join(event["choices"][0]["text"] for event in events) == text
        assert events[-1]["choices"][0]["finish_reason"] == "length"
        return 200

    def several(self):
        body, text = self.forced(2)
        answer = self.data(COMPLETE, {**body, "prompt": ["a", [5, 6]], "n": 2})
        assert [(choice["index"], choice["text"]) for choice in answer["choices"]] == list(
            enumerate([text] * 4)
        )
        return 200

    def long(self):
        body, text = self.forced(80)
        prompt = SHARED + [self.letters[text[0]]] * 6 + [5]  # a draft from here ends wrongly
        assert self.data(COMPLETE, {**body, "prompt": prompt})["choices"][0]["text"] == text
        return 200

    def score(self):
        ids = self.random.choices(range(256), k=self.random.randint(1, 8))
        answer = self.data(COMPLETE, {"prompt": [ids], "max_tokens": 1, "echo": True, "logprobs": 1})
        assert len(answer["choices"][0]["logprobs"]["token_logprobs"]) == len(ids) + 1
        return 200

    def chat(self):
        body, text = self.forced()
        answer = self.data("/v1/chat/completions", {**body, "messages": [{"role": "user", "content": "Hi"}]})
        assert answer["choices"][0]["message"]["content"] == text
        return 200

    def tokenize(self):
        text = self.random.choices(list(self.letters))[0]
        assert self.data("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"] == [
            self.letters[text]
        ]
        return 200

    def bad_input(self):
        return self.server.ask(COMPLETE, self.random.choice(BAD_BODIES), connection=self.connection).status

    def leave(self):
        """Before the request's end, before the answer or within it; politely or with a reset."""
        streams = self.random.random() < 0.5
        repeats = self.forced()[0] if self.random.random() < 0.5 else {}  # and so is drafting
        body = {**repeats, "prompt": "It", "max_tokens": 400, "ignore_eos": True, "stream": streams}
        request = raw_post(COMPLETE, body)
        cut = self.random.randrange(len(request)) if self.random.random() < 0.2 else None
        with self.server.send(request[:cut]) as sock:
            if streams and cut is None:
                assert sock.recv(12) == b"HTTP/1.1 200"
            if self.random.random() < 0.5:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return "left"

    def visit(self, count):
        kinds = {self.complete: 25, self.stream: 20, self.several: 4, self.long: 1, self.score: 10,
                 self.chat: 5, self.tokenize: 10, self.bad_input: 15, self.leave: 10}  # fmt: skip
        with contextlib.closing(self.connection):
            chosen = self.random.choices(list(kinds), list(kinds.values()), k=count)
            return collections.Counter((kind.__name__, kind()) for kind in chosen)


def soak(requests, *arguments):
    """Takes five rounds or more, and returns what it measured."""
    limits = ("--sequences", 8, "--context", 512, "--cache-tokens", 576)  # small enough to preempt
    with Server(*arguments, *limits, "--chat-template", TEMPLATE) as server:
        tokenize = {letter: {"prompt": letter, "add_special_tokens": False} for letter in "abcdefghij"}
        letters = {letter: server.data("/tokenize", body)["tokens"][0] for letter, body in tokenize.items()}
        outcomes, memory, start = collections.Counter(), [], time.monotonic()
        for first in range(0, requests, ROUND):
            visitors = [Visitor(server, first + i, letters) for i in range(CLIENTS)]
            with ThreadPoolExecutor(CLIENTS) as pool:
                for counts in pool.map(lambda one: one.visit(ROUND // CLIENTS), visitors):
                    outcomes += counts
            server.wait_until_idle()
            memory.append(server.resident_bytes())
        metrics = server.wait_for(connections=1)
        sanitized = "san.so" in Path(f"/proc/{server.process.pid}/maps").read_text()

    assert outcomes.total() == requests
    assert [outcome for outcome in outcomes if outcome[0] == "bad_input"] == [("bad_input", 400)]
    codes = {name[-5:-2]: count for name, count in metrics.items() if name.startswith("responses_total")}
    assert codes.keys() == {"200", "400", "499"}
    assert codes["400"] == outcomes["bad_input", 400]
    # The smallest allocation, 32 bytes, lost once a request would come to 384,000 over three rounds.
    # A sanitizer's own records grow too; there, LeakSanitizer looks for leaks.
    assert sanitized or min(memory[-2:]) - memory[-5] < 380_000, memory
    return {
        "seconds": round(time.monotonic() - start, 1),
        "outcomes": {name: count for (name, _), count in outcomes.items()},
        "resident_bytes": memory,
        "preemptions_total": metrics["preemptions_total"],
        **{
            name: metrics[name]
            for name in (f"{kind}_tokens_total" for kind in ("generated", "reused", "drafted", "accepted"))
        },
    }


if __name__ == "__main__":
    print(json.dumps(soak(int(sys.argv[1]), *sys.argv[2:])))
