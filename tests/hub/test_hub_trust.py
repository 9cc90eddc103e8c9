"""Who sees the token, and what a server or a name cannot make the client do."""

import shutil
import ssl
import subprocess

import pytest
from hub_client import FILES, NAME, WEIGHTS, contents
from mock_hub import MockHub, Reply


def tokens(server):
    return {request.headers.get("authorization") for request in server.requests}


@pytest.mark.parametrize("other", ["port", "host"])
def test_the_token_goes_to_the_hub_alone(client, hub, other):
    client.env["HF_TOKEN"] = "hf_test"
    with MockHub() if other == "port" else MockHub("127.0.0.2", hub.server_port) as elsewhere:
        hub.storage = elsewhere
        location = f"{elsewhere.url}/content/{hub.refs[NAME]['main']}/config.json"
        elsewhere.commits = hub.commits
        hub.fault("GET", "config.json", status=302, headers={"Location": location})
        elsewhere.fault("GET", WEIGHTS, times=1, drop_after=10)
        assert contents(client.fetch()) == FILES
    assert tokens(hub) == {"Bearer hf_test"}
    assert [request.file for request in elsewhere.requests] == ["config.json", WEIGHTS, WEIGHTS]
    assert tokens(elsewhere) == {None}


@pytest.mark.parametrize("form", ["//{storage}", "http://{hub}@{storage}", "HTTP://{storage}"])
def test_a_location_that_only_looks_like_the_hubs(client, hub, storage, form):
    client.env["HF_TOKEN"] = "hf_test"
    start = form.format(hub=hub.url.removeprefix("http://"), storage=storage.url.removeprefix("http://"))
    hub.fault("HEAD", WEIGHTS, headers={"Location": f"{start}/content/{hub.refs[NAME]['main']}/{WEIGHTS}"})
    assert contents(client.fetch()) == FILES
    assert [request.method for request in storage.requests] == ["GET"]
    assert "hf_test" not in repr(storage.requests)


def test_the_token_file(client, hub):
    client.cache.parent.mkdir(parents=True)
    (client.cache.parent / "token").write_text("hf_file\r\n")
    client.fetch("tokenizer")
    assert tokens(hub) == {"Bearer hf_file"}
    hub.requests.clear()
    client.env["HF_TOKEN"] = "hf_variable"
    client.fetch()
    assert tokens(hub) == {"Bearer hf_variable"}


def test_the_older_variable_and_the_one_that_withholds_the_token(client, hub):
    for number, (variable, value, sent) in enumerate(
        [
            ("HUGGING_FACE_HUB_TOKEN", "hf_old", "Bearer hf_old"),
            ("HF_TOKEN", "hf_new", "Bearer hf_new"),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", None),
        ]
    ):
        client.env |= {variable: value, "HF_HUB_CACHE": str(client.home / str(number))}
        hub.requests.clear()
        client.fetch("tokenizer")
        assert tokens(hub) == {sent}


def test_an_absolute_redirect_within_the_hub(client, hub):
    def rename(request, reply):
        if request.path.startswith("/org/old/"):
            vars(reply).update(
                vars(Reply(308, {"Location": hub.url + request.path.replace("old", "model", 1)}))
            )

    hub.faults.append(rename)
    client.env["HF_TOKEN"] = "hf_test"
    assert contents(client.fetch(name="org/old")) == FILES
    assert tokens(hub) == {"Bearer hf_test"}


def test_a_mirror_that_redirects_to_the_hub(client, hub):
    with MockHub() as mirror:
        mirror.answer = lambda request: Reply(308, {"Location": hub.url + request.path})
        client.env |= {"HF_ENDPOINT": mirror.url, "HF_TOKEN": "hf_test"}
        assert contents(client.fetch()) == FILES
        assert "another host, which gets no token" in client.error("file", name="org/private")
    assert tokens(mirror) == {"Bearer hf_test"}
    assert tokens(hub) == {None}


def test_a_token_cannot_add_a_header_and_is_never_shown(client, hub):
    client.env["HF_TOKEN"] = "hf_test\r\nX-More: 1"
    message = client.error("file")
    assert "HF_TOKEN" in message
    assert "hf_test" not in message
    assert hub.requests == []


@pytest.mark.parametrize(
    "etag", ['"../../../escape"', "..", '""', "a/b", "a.incomplete", "\x1b[2J", "e" * 999]
)
def test_hostile_etags(client, hub, etag):
    hub.fault("HEAD", "config.json", headers={"X-Linked-Etag": etag})
    assert "unusable etag" in client.error("file")
    assert client.tree() == {}


@pytest.mark.parametrize("commit", [None, "../" * 13 + "x", "a" * 39, "a" * 41, "\x1b[2J"])
def test_hostile_commits(client, hub, commit):
    hub.fault("HEAD", "config.json", headers={"X-Repo-Commit": commit})
    client.error("cancelled", "cancel-at=0")  # in the pause before another try
    assert hub.gets("config.json") == []
    assert client.tree() == {}


def test_a_sign_in_page_is_a_hub_out_of_reach(client, hub):
    hub.fault("HEAD", "config.json", status=200, headers={"X-Repo-Commit": None})
    assert "does not answer as a hub does" in client.error("network")


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_file_from_another_commit(client, hub, method):
    hub.fault(method, "tokenizer.json", headers={"X-Repo-Commit": "f" * 40})
    assert "f" * 40 in client.error("file")
    client.assert_incomplete()


def test_hostile_names_and_revisions(client, hub):
    for name in ["../escape", "org/..", "org--model", "org/model?x", "\x1b[2J", "x" * 999]:
        assert "not a hub name" in client.error("usage", name=name)
    for revision in ["..", "a/../../escape", "/escape", "a//b", "a\nb", "x" * 999]:
        assert "not a revision" in client.error("usage", f"revision={revision}")
    assert hub.requests == []
    assert client.tree() == {}


def test_a_redirect_to_a_local_file(client, hub, tmp_path):
    (tmp_path / "local").write_bytes(FILES[WEIGHTS])
    hub.fault("HEAD", WEIGHTS, headers={"Location": (tmp_path / "local").as_uri()})
    assert "not an HTTP URL" in client.error("file")
    client.assert_incomplete()


def test_a_redirect_loop(client, hub):
    hub.fault("HEAD", "config.json", status=307, headers={"Location": "config.json"})
    assert "redirects more than 10 times" in client.error("file")


def test_the_endpoint(client, hub):
    client.env["HF_ENDPOINT"] = hub.url.removeprefix("http://")
    assert "HF_ENDPOINT" in client.error("usage")
    client.env["HF_ENDPOINT"] = hub.url + "//"
    assert contents(client.fetch()) == FILES


def test_a_proxy(client, hub):
    with MockHub() as proxy:
        proxy.publish(NAME, FILES)
        client.env["http_proxy"] = proxy.url
        assert contents(client.fetch()) == FILES
    assert hub.requests == []
    assert {f"http://{request.headers['host']}" for request in proxy.requests} == {hub.url}


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate needs the openssl program")
def test_certificates_are_checked(client, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(tls=tls) as secure:
        secure.publish(NAME, FILES)
        client.env["HF_ENDPOINT"] = secure.url
        assert "SSL_CERT_FILE" in client.error("network")
        assert secure.requests == []
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"]:
            client.env |= {
                "SSL_CERT_FILE": "",
                variable: str(certificate),
                "HF_HOME": str(tmp_path / variable),
            }
            assert contents(client.fetch()) == FILES
