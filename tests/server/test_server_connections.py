"""Limits, clients that are slow or leave, and stopping."""

import contextlib
import http.client
import json
import resource
import select
import signal
import socket
import struct
import time

import openai
import pytest
from server_process import events_of, raw_post, wait_until

COMPLETE = "/v1/completions"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
# 256,000 tokens: it runs for far longer than a test waits before it acts.
ENDLESS = {"prompt": ["a"] * 4, "n": 128, "max_tokens": 500, "ignore_eos": True}


def response_on(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response


def rest_of(sock):
    """All that arrives until the server closes the connection."""
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := sock.recv(1 << 16):
            data += more
    return data


def is_silent(sock):
    sock.settimeout(0.3)
    try:
        return sock.recv(1, socket.MSG_PEEK) is None
    except TimeoutError:
        return True
    finally:
        sock.settimeout(60)


@pytest.mark.parametrize("how", ["close", "reset", "pipelined"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream, how):
    before = server.wait_until_idle()
    with server.send(raw_post(COMPLETE, {**ENDLESS, "stream": stream})) as sock:
        wait_until(lambda: server.metrics()["cache_free_tokens"] < before["cache_tokens"])
        if how == "pipelined":
            sock.sendall(HEALTH)
            server.data("/health")
        if how == "reset":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    after = server.wait_until_idle()
    assert after["generated_tokens_total"] - before["generated_tokens_total"] < 128_000
    assert after['responses_total{code="499"}'] == before.get('responses_total{code="499"}', 0) + 1


def test_a_full_queue_is_429_until_there_is_room(serve, connect):
    with serve("--sequences", 2, "--max-queue", 7) as server, connect(server) as client:
        with server.send(raw_post(COMPLETE, ENDLESS)), server.send(raw_post(COMPLETE, ENDLESS)):
            server.wait_for(sequences=1024)  # each takes four of the nine places
            with pytest.raises(openai.RateLimitError, match="queue is full") as refusal:
                client.completions.create(model="any", prompt="a", n=2)
            assert refusal.value.response.headers["Retry-After"] == "1"
            assert server.complete(prompt="a")["choices"]
        server.wait_until_idle()
        assert len(server.complete(prompt=["a"] * 514, max_tokens=0)["choices"]) == 514


def test_the_default_cache_has_a_budget(serve):
    with serve("--sequences", 4096) as server:  # whose contexts would take 8 GiB, at 4,096 bytes a token
        assert server.metrics()["cache_tokens"] == 131_072
        assert "holds 131,072 tokens in 536.9 MB" in server.log()


def test_the_size_of_bodies_and_headers(serve):
    with serve("--max-body-bytes", 1000) as server:
        body = json.dumps({"prompt": "a"}).encode()
        assert server.ask(COMPLETE, body.ljust(1000)).status == 200
        assert server.ask(COMPLETE, body.ljust(1001)).status == 413
        assert server.ask(COMPLETE, body.ljust(5_000_000)).status == 413
        head = raw_post(COMPLETE, body.ljust(1001)).split(b"\r\n\r\n")[0]
        for more in (b"", b"\r\nExpect: 100-continue"):
            with server.send(head + more + b"\r\n\r\n") as sock:
                sock.settimeout(30)  # well before --timeout
                assert rest_of(sock).startswith(b"HTTP/1.1 413")
        server.wait_for(connections=1)
        assert server.ask("/health", headers={"X": "x" * 15_000}).status == 200
        with server.send(HEALTH[:-2] + b"X: " + b"x" * 17_000 + b"\r\n\r\n") as sock:
            assert rest_of(sock).startswith(b"HTTP/1.1 400")
        chunked = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        with server.send(chunked + b"258\r\n%b\r\n" % body.ljust(600) * 2) as sock:
            assert rest_of(sock).startswith(b"HTTP/1.1 413")
        with server.send(chunked + b"0" * 70_000) as sock:
            sock.settimeout(30)  # well before --timeout
            assert rest_of(sock) == b""


def test_the_size_of_an_answer(serve):
    with serve("--max-output-bytes", 5000) as server:
        assert server.complete(prompt="a", n=4)["usage"]["completion_tokens"] > 0
        assert server.ask(COMPLETE, {"prompt": "a", "n": 100}).data["error"]["code"] == "output_too_large"
        assert server.ask("/detokenize", {"tokens": [2048] * 400}).status == 400
        assert server.ask("/tokenize", {"prompt": " the" * 2000}).status == 400
        server.wait_until_idle()


def test_long_bodies_have_a_limit_in_all(serve):
    request = raw_post(COMPLETE, json.dumps(ENDLESS).encode().ljust(100_000))
    with serve("--max-body-bytes", 100_000, "--max-queue", 8192) as server:
        with contextlib.ExitStack() as stack:
            arriving = [stack.enter_context(server.send(request[:-1])) for _ in range(40)]
            assert select.select(arriving, [], [], 30)[0]  # dropped, well before --timeout
            assert server.complete(prompt="a")["choices"]
        server.wait_for(connections=1)
        with server.send(raw_post(COMPLETE, ENDLESS)), contextlib.ExitStack() as stack:
            server.wait_for(sequences=512)
            for queued in range(32):
                stack.enter_context(server.send(request))
                server.wait_for(requests=queued + 2)
            assert response_on(stack.enter_context(server.send(request))).status == 429
            assert server.data("/tokenize", {"prompt": "a"})["count"] == 1


def test_unread_answers_have_a_limit_in_all(serve):
    request = raw_post("/detokenize", {"tokens": [2048] * 30_000})  # for 390 kB

    def status(sock):
        # Small segments and a small window keep the system from buffering the whole answer.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.connect(("127.0.0.1", server.port))
        sock.sendall(request)
        return sock.recv(12)[-3:]

    with serve("--max-output-bytes", 400_000) as server:
        with contextlib.ExitStack() as stack:
            assert any(status(stack.enter_context(socket.socket())) == b"429" for _ in range(100))
        server.wait_for(connections=1)
        assert server.complete(prompt="a")["choices"]


def test_a_reader_that_falls_behind_is_dropped(serve, quick):
    with serve("--max-output-bytes", 200_000, model=quick) as server:
        body = {**ENDLESS, "stream": True, "logprobs": 20}
        with server.send(raw_post(COMPLETE, body)) as sock:
            server.wait_for(**{'responses_total{code="499"}': 1})
            assert server.wait_until_idle()["generated_tokens_total"] < 128_000
            assert b"[DONE]" not in rest_of(sock)
        assert len(server.ask(COMPLETE, {**body, "prompt": "a", "n": 2}).text) > 400_000  # one that keeps up


def test_idle_and_trickling_connections_end_but_waiting_ones_do_not(serve):
    with serve("--timeout", 1) as server, contextlib.ExitStack() as stack:
        requests = (
            raw_post(COMPLETE, ENDLESS),
            b"",
            HEALTH,
            HEALTH[:-2] + b"X: ",
            raw_post(COMPLETE, b" " * 9999)[:200],
        )
        waiting, silent, used, *trickling = (stack.enter_context(server.send(data)) for data in requests)
        for _ in range(1000):
            if server.metrics()["connections"] <= 2:
                break
            for sock in trickling:
                with contextlib.suppress(ConnectionError):
                    sock.sendall(b" ")
            time.sleep(0.05)
        else:
            pytest.fail("a trickle of bytes keeps a connection open")
        assert [rest_of(sock)[:12] for sock in (silent, used, *trickling)] == [b"", b"HTTP/1.1 200", b"", b""]
        assert is_silent(waiting)


def test_connections_past_the_limit_wait(serve):
    with (
        serve("--max-connections", 2) as server,
        server.send() as first,
        server.send(),
        server.send(HEALTH) as third,
    ):
        assert is_silent(third)
        first.close()
        assert response_on(third).status == 200


def test_a_low_limit_on_open_files_lowers_that_on_connections(serve):
    with serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 100))) as server:
        assert "only 50 connections" in server.log()
        for sock in [server.send(HEALTH) for _ in range(150)]:
            with sock:
                assert response_on(sock).status == 200
        assert "Too many open files" not in server.log()


def test_forms_of_http(server):
    tokenize = raw_post("/tokenize", {"prompt": "a"})
    streamed = raw_post(COMPLETE, {"prompt": "a", "stream": True})
    closing = HEALTH[:-2] + b"Connection: close\r\n\r\n"
    with server.send(tokenize + streamed + HEALTH.replace(b"GET", b"HEAD") + closing) as sock:
        answers = rest_of(sock).split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [answer[-8:] for answer in answers] == [
        b'n": 512}',
        b"\n\r\n0\r\n\r\n",
        b" GMT\r\n\r\n",
        b'": "ok"}',
    ]
    with server.send(streamed.replace(b"HTTP/1.1", b"HTTP/1.0\r\nConnection: keep-alive")) as sock:
        assert events_of(response_on(sock).read().decode())[-1]["choices"][0]["finish_reason"]
    head, body = tokenize.split(b"\r\n\r\n")
    with server.send(head + b"\r\nExpect: 100-continue\r\n\r\n") as sock:
        assert sock.recv(100).startswith(b"HTTP/1.1 100")
        sock.sendall(body)
        assert response_on(sock).status == 200
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", "/tokenize?x=1", iter([body[:5], body[5:]]))  # in chunks
        assert json.load(connection.getresponse())["count"] == 1
    with server.send(b"\x16\x03\x01 not HTTP\r\n\r\n") as sock:
        assert rest_of(sock).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(serve, number):
    body = {**ENDLESS, "prompt": "a", "n": 2}
    late = raw_post(COMPLETE, {"prompt": "a"})
    with serve("--drain-timeout", 100) as server, contextlib.ExitStack() as stack:
        requests = (b"", late[:-3], raw_post(COMPLETE, body), raw_post(COMPLETE, {**body, "stream": True}))
        idle, arriving, whole, streamed = (stack.enter_context(server.send(data)) for data in requests)
        stream = response_on(streamed)
        server.process.send_signal(number)
        assert rest_of(idle) == b""
        with pytest.raises(ConnectionRefusedError):
            server.send()
        arriving.sendall(late[-3:])
        assert response_on(arriving).getheader("Connection") == "close"
        assert json.load(response_on(whole))["usage"]["completion_tokens"] == 1000
        assert (
            sum(
                event["choices"][0]["finish_reason"] == "length"
                for event in events_of(stream.read().decode())
            )
            == 2
        )
        assert server.process.wait(50) == 0


@pytest.mark.parametrize("signals", [1, 2])
def test_what_outlasts_the_drain_is_told_so(serve, signals):
    with serve("--drain-timeout", 0 if signals == 1 else 100) as server, contextlib.ExitStack() as stack:
        stack.enter_context(server.send(HEALTH[:-2]))  # which never ends
        stream = response_on(
            stack.enter_context(server.send(raw_post(COMPLETE, {**ENDLESS, "stream": True})))
        )
        whole = stack.enter_context(server.send(raw_post(COMPLETE, ENDLESS)))
        server.wait_for(requests=2)
        for _ in range(signals):
            server.process.terminate()
            wait_until(lambda: "stopping" in server.log())
        assert events_of(stream.read().decode())[-1]["error"]["code"] == "shutting_down"
        assert response_on(whole).status == 503
        assert server.process.wait(50) == 0


def test_a_port_that_cannot_be_used(server, command):
    taken = command("serve", "--port", server.port)
    assert (taken.returncode, "already in use" in taken.stderr) == (1, True)
    assert command("serve", "--port", 65536).returncode == 2
