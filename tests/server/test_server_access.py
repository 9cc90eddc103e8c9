"""The API key, web pages, and what reaches the log."""

import socket

import openai
import pytest

KEY = "sk-0123456789"
APP = "https://app.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,content-type,x-stainless-os",
}
ROUTES = {
    "/v1/completions": {"prompt": "a"},
    "/v1/chat/completions": {},
    "/v1/models": None,
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": []},
    "/tokenizer_info": None,
    "/metrics": None,
    "/other": None,
}


@pytest.mark.parametrize("source", ["flag", "file", "environment"])
def test_a_key_guards_all_but_health_and_the_page(serve, connect, tmp_path, source):
    (tmp_path / "key").write_text(f"\ufeff{KEY}\r\n")
    flags = {"flag": ("--api-key", KEY), "file": ("--api-key-file", tmp_path / "key"), "environment": ()}[
        source
    ]
    with serve(*flags, "--access-log", env={"MINF_API_KEY": "outranked" if flags else KEY}) as server:
        assert {server.ask(path, body).status for path, body in ROUTES.items()} == {401}
        for wrong in (
            "",
            KEY,
            "Bearer ",
            f"Bearer {KEY[:-1]}",
            f"Bearer {KEY}x",
            f"Bearer {KEY}{KEY}",
            f"Basic {KEY}",
        ):
            response = server.ask("/v1/models", headers={"Authorization": wrong})
            assert (response.status, response.getheader("WWW-Authenticate")) == (401, "Bearer")
        with connect(server, "outranked") as client, pytest.raises(openai.AuthenticationError):
            client.models.list()
        with connect(server, KEY) as client:
            assert client.completions.create(model="any", prompt="a").choices
        assert (
            server.data("/metrics", headers={"Authorization": f"bearer {KEY}", "Host": "name.example"})
            is None
        )
        assert server.data(f"/health?key={KEY}") == {"status": "ok"}
        assert server.ask("/", headers={"Host": "name.example"}).status == 200
        response = server.ask("/v1/models", headers={"Authorization": f"Bearer {KEY}", "Origin": APP})
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, None)
        assert KEY not in server.log()


def test_an_unusable_key_never_means_none(command, tmp_path):
    (tmp_path / "empty").write_text("\n")
    for flags, env, status in [
        (["--api-key="], {}, 2),
        (["--api-key", "two words"], {}, 2),
        ([], {"MINF_API_KEY": ""}, 2),
        (["--api-key-file", tmp_path / "empty"], {}, 2),
        (["--api-key-file", tmp_path / "missing"], {}, 1),
        (["--api-key", KEY, "--api-key-file", tmp_path / "empty"], {}, 2),
    ]:
        assert command("serve", "--port", 0, *flags, env=env).returncode == status


def test_without_a_key_any_token_passes(server):
    for token in ("Bearer ", "Bearer anything"):
        assert server.ask("/v1/models", headers={"Authorization": token}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "http://localhost:3000", "Host": "localhost:8000"},
        {"Origin": "https://localhost:8000", "Host": "localhost:8000"},
        {"Origin": "http://page.example:8000", "Host": "page.example:8000"},
        {"Host": "page.example:8000"},
        {"Host": "localhost.page.example"},
        {"Host": "127.0.0.1.page.example"},
    ],
)
def test_a_web_page_cannot_drive_a_server_without_a_key(server, headers):
    before = server.wait_until_idle()["steps_total"]
    responses = [server.ask(path, body, headers) for path, body in ROUTES.items()]
    responses.append(server.ask("/", headers=headers))
    responses.append(server.ask("/v1/completions", headers={**headers, **PREFLIGHT}, method="OPTIONS"))
    assert {(one.status, one.getheader("Access-Control-Allow-Origin")) for one in responses} == {(403, None)}
    assert server.metrics()["steps_total"] == before


@pytest.mark.parametrize("host", ["localhost", "LocalHost:80", "127.0.0.2:1", "[::1]:8000"])
def test_the_names_of_loopback(server, host):
    assert server.ask("/v1/models", headers={"Host": host}).status == 200
    assert server.ask("/tokenize", {"prompt": "a"}, {"Host": host, "Origin": f"http://{host}"}).status == 200


def test_beyond_loopback_a_strangers_name_is_not_the_servers_origin(serve):
    with serve("--host", "0.0.0.0") as server:
        for host, status in [
            ("192.0.2.7:8000", 200), ("[2001:db8::7]", 200), (f"{socket.gethostname()}:8000", 200),
            ("page.example:8000", 403),
        ]:  # fmt: skip
            assert server.ask("/tokenize", {"prompt": "a"}, {"Host": host}).status == 200
            assert (
                server.ask("/tokenize", {"prompt": "a"}, {"Host": host, "Origin": f"http://{host}"}).status
                == status
            )


@pytest.mark.parametrize("key", [(), ("--api-key", KEY)])
def test_cors_adds_its_origins(serve, key):
    def allowed(response):
        return response.status, response.getheader("Access-Control-Allow-Origin")

    with serve("--cors", "HTTPS://App.example:443/", "--cors", "http://[::1]:3000", *key) as server:
        for origin in (APP, "http://[::1]:3000"):
            response = server.ask("/v1/completions", None, {"Origin": origin, **PREFLIGHT}, "OPTIONS")
            assert (*allowed(response), response.getheader("Vary")) == (204, origin, "Origin")
            assert (
                response.getheader("Access-Control-Allow-Headers")
                == PREFLIGHT["Access-Control-Request-Headers"]
            )
            assert "POST" in response.getheader("Access-Control-Allow-Methods")
            headers = {"Origin": origin, "Authorization": f"Bearer {KEY}"}
            for body, status in [({"prompt": "a"}, 200), ({"prompt": "a", "stream": True}, 200), ({}, 400)]:
                assert allowed(server.ask("/v1/completions", body, headers)) == (status, origin)
        assert allowed(server.ask("/v1/models", headers={"Origin": APP})) == (401 if key else 200, APP)
        for origin in (f"{APP}.page.example", f"{APP}:8443", "http://app.example", "null", ""):
            response = server.ask("/v1/completions", None, {"Origin": origin, **PREFLIGHT}, "OPTIONS")
            assert allowed(response) == (401 if key else 403, None)
        response = server.ask(
            "/v1/models", None, {"Origin": APP, "Host": "page.example", **PREFLIGHT}, "OPTIONS"
        )
        assert response.status == (204 if key else 403)


def test_cors_takes_only_origins(command, serve):
    for origin in (
        "",
        "*",
        "null",
        "app.example",
        f"{APP}/page",
        f"{APP},{APP}",
        f"{APP}:x",
        "https://*.example",
        "http://",
    ):
        result = command("serve", "--port", 0, f"--cors={origin}")
        assert (result.returncode, "--cors" in result.stderr) == (2, True)
    with serve("--cors", "*", "--api-key", KEY) as server:
        response = server.ask("/v1/models", headers={"Origin": APP})
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (401, "*")


def test_a_requests_text_stays_text(serve):
    with serve("--access-log") as server:
        started = server.log()
        server.complete(prompt="a secret", max_tokens=1)
        response = server.ask('/%0d%0aX:%20y"\\<b>%s%n')
        assert response.status == 404
        assert response.getheader("X") is None
        with server.send(b"GET /\x1b[2J\xff HTTP/1.1\r\n\r\n") as sock:
            assert sock.recv(12) == b"HTTP/1.1 404"
        lines = server.log().removeprefix(started).splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["200", "/v1/completions"], ["404", '/%0d%0aX:%20y"\\<b>%s%n'], ["404", "/\\x1B[2J\\xFF"]
    ]  # fmt: skip
