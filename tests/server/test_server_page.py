"""The chat page and --cors, in Chromium."""

import http.server
import json
import queue
import re
import shutil
import threading

import pytest
from browser import Browser
from server_process import PATIENCE, TEMPLATE, wait_until

KEY = "sk-0123456789"
HOSTILE = "<img src=x onerror=alert(1)>&amp;</p><script>alert(2)</script>\n  **é** " + "w" * 300


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture
def tab(chromium):
    yield chromium
    thrown, chromium.exceptions = chromium.exceptions, []
    assert thrown == []


@pytest.fixture
def slow(server):
    """Another origin with the same page, whose replies are the bytes that the test puts in `pieces`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + server.ask(self.path).text.encode())

        def do_POST(self):
            site.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            while piece := site.pieces.get(timeout=PATIENCE):
                self.wfile.write(piece)
            if piece is None:  # the client is to leave
                site.left = self.rfile.read(1) == b""

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.pieces, site.bodies, site.left = queue.Queue(), [], False
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


def event(text, tokens, **more):
    data = {"choices": [{"delta": {"content": text, **more}}], "usage": {"completion_tokens": tokens}}
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def open_page(tab, url, **screen):
    tab.open(url, **screen)
    tab.wait("$('model').textContent || $('problem').textContent")


def say(tab, text, waits=True):
    tab.fill("message", text)
    tab.enter()
    if waits:
        tab.wait("!$('send').hidden")


def test_a_conversation_is_the_apis(tab, server):
    open_page(tab, server.url)
    assert tab.texts("#model") == ["models/tiny"]
    for name, text in [("system", "Be brief."), ("temperature", 0), ("limit", 12), ("message", "Two")]:
        tab.fill(name, text)
    tab.enter(shift=True)
    tab.click("send")
    tab.wait("!$('send').hidden")
    say(tab, "And then?")
    messages = [{"role": "system", "content": "Be brief."}]
    for text in ("Two\n", "And then?"):
        messages.append({"role": "user", "content": text})
        answer = server.data(
            "/v1/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": 12}
        )
        messages.append(answer["choices"][0]["message"])
    assert tab.texts("article p") == [message["content"] for message in messages[1:]]
    assert re.fullmatch(
        r"12 tokens( · [\d,.]+ tokens/s)? · cut off at the limit", tab.texts(".assistant small")[1]
    )
    assert tab.value("performance.getEntriesByType('resource').map(each => each.name)") == [
        f"{server.url}/v1/{path}" for path in ("models", "chat/completions", "chat/completions")
    ]
    tab.click("clear")
    say(tab, "Two\n")
    assert tab.texts("article p") == [message["content"] for message in messages[1:3]]


@pytest.mark.parametrize(("width", "scheme"), [(320, "light"), (1200, "dark")])
def test_a_schema_shapes_the_reply_which_stays_text(tab, server, width, scheme):
    open_page(tab, server.url, width=width, scheme=scheme)
    tab.value("$('settings').open = true")
    tab.fill("schema", json.dumps({"const": HOSTILE[:90]}))
    say(tab, HOSTILE)
    asked, reply = tab.texts("article p")
    assert (asked, json.loads(reply)) == (HOSTILE, HOSTILE[:90])
    assert tab.texts("article p *") == []
    for name in ("document.documentElement", "$('log')"):
        assert tab.value(f"{name}.scrollWidth <= {name}.clientWidth")
    assert tab.value("$('send').getBoundingClientRect().bottom <= innerHeight")


def test_a_refusal_shows_and_loses_no_message(tab, server):
    open_page(tab, server.url)
    for name, wrong, right, words in [
        ("schema", '{"type": <b>', "{}", "JSON"),
        ("limit", -1, 3, "Most tokens"),
    ]:
        tab.fill(name, wrong)
        say(tab, "Hello")
        assert words in tab.texts("#problem")[0]
        assert (tab.texts("article"), tab.value("$('message').value")) == ([], "Hello")
        tab.fill(name, right)
    say(tab, "Hello")
    assert (tab.texts("#problem"), len(tab.texts("article"))) == ([""], 2)


def test_a_reply_streams_with_its_rate_until_stop(tab, slow):
    open_page(tab, slow.url)
    say(tab, "Hello", waits=False)
    second = event(" é", 5)
    slow.pieces.put(event("One", 1, reasoning_content="<i>So</i>") + second[: second.index("é".encode()) + 1])
    wait_until(lambda: tab.texts(".assistant *") == ["<i>So</i>", "One", "1 token"])
    slow.pieces.put(second[second.index("é".encode()) + 1 :])
    slow.pieces.put(None)
    wait_until(lambda: tab.texts(".assistant p") == ["One é"])
    assert re.fullmatch(r"5 tokens · [\d,.]+ tokens/s", tab.texts(".assistant small")[0])
    tab.click("stop")
    wait_until(lambda: slow.left and tab.texts(".assistant small")[0].endswith(" · stopped"))

    for ending, words in [
        (b'data: {"error": {"message": "<b>no</b>"}}\n\n', "<b>no</b>"),
        (b"data", "closed"),
    ]:
        for piece in (event("Two", 1), ending, b""):
            slow.pieces.put(piece)
        say(tab, "Again")
        assert words in tab.texts("#problem")[0]
        assert tab.texts(".assistant *")[-2:] == ["Two", "1 token · failed"]
    assert [message["content"] for message in slow.bodies[1]["messages"]] == ["Hello", "One é", "Again"]


def test_the_page_asks_for_the_key_and_continues_text_without_a_template(tab, serve):
    with serve("--api-key", KEY, "--temperature", 0) as server:
        open_page(tab, server.url)
        assert "needs its API key" in tab.texts("#problem")[0]
        tab.fill("key", "wrong")
        say(tab, "It was")
        assert tab.texts("#problem") == ["The API key is wrong."]
        tab.fill("key", KEY)
        tab.fill("limit", 9)
        say(tab, "It was")
        answer = server.data(
            "/v1/completions",
            {"prompt": "It was", "max_tokens": 9},
            headers={"Authorization": f"Bearer {KEY}"},
        )
        assert tab.texts("article p") == ["It was", answer["choices"][0]["text"]]
        assert "no chat template" in tab.texts(".assistant small")[0]
        assert tab.value("localStorage.length + sessionStorage.length + document.cookie.length") == 0
    say(tab, "Still there?")
    assert tab.texts("#problem") == ["The connection to the server failed."]


def test_another_origin_needs_cors(tab, serve, server, slow):
    def status(url):
        options = {
            "method": "POST",
            "headers": {
                "Authorization": f"Bearer {KEY}",
                "Content-Type": "application/json",
                "X-Client": "1",
            },
            "body": json.dumps(
                {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": True}
            ),
        }
        return tab.value(
            f"fetch('{url}/v1/chat/completions', {json.dumps(options)}).then(r => r.status, () => 'blocked')"
        )

    open_page(tab, slow.url)
    assert status(server.url) == "blocked"
    for key in [(), ("--api-key", KEY)]:
        with serve("--cors", slow.url, "--chat-template", TEMPLATE, *key) as other:
            assert status(other.url) == 200
