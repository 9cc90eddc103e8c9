"""A hub that says no: for now, to this token, or for this file."""

import email.utils
import re
import time

import pytest
from hub_client import FILES, WEIGHTS, contents, without

OPTIONAL = "generation_config.json"


def refuse(hub, file, status, headers=(), times=None):
    hub.fault("HEAD", file, times=times, status=status, headers={"Location": None} | dict(headers))


def waits(client):
    return [int(found) for line in client.lines for found in re.findall(r"^notice .*waiting (\d+) s", line)]


def test_a_busy_hub_is_asked_again(client, hub):
    refuse(hub, OPTIONAL, 503, times=1)
    assert contents(client.fetch()) == FILES


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": 5}, 5),
        (503, {"Retry-After": 7}, 7),
        (429, {"RateLimit": '"api";r=9;t=3, "resolvers";r=0;t=55'}, 56),
        (429, {"Retry-After": "soon"}, 1),
        (429, {}, 1),
    ],
)
def test_a_wait_is_announced_and_can_be_cancelled(client, hub, status, headers, seconds):
    refuse(hub, "config.json", status, headers)
    client.error("cancelled", "cancel-at=0")
    assert waits(client) == [seconds]
    assert len(hub.requests) == 1


def test_a_wait_until_a_date(client, hub):
    refuse(hub, "config.json", 429, {"Retry-After": email.utils.formatdate(time.time() + 600, usegmt=True)})
    client.error("cancelled", "cancel-at=0")
    assert 500 < waits(client)[0] <= 600


def test_limits_are_waited_out(client, hub, storage):
    refuse(hub, OPTIONAL, 429, {"Retry-After": 0}, times=6)
    storage.fault("GET", WEIGHTS, times=1, status=429, headers={"Retry-After": 1})
    assert contents(client.fetch()) == FILES
    assert waits(client) == [0] * 6 + [1]
    wait = client.lines[next(i for i, line in enumerate(client.lines) if "waiting 1 s" in line) :]
    assert sum(line.startswith(f"progress {WEIGHTS} 0 ") for line in wait) >= 10  # one for each 0.1 s


@pytest.mark.parametrize(("seconds", "message"), [(0, "HTTP 429"), (86400, "a wait of 86400 s")])
def test_a_limit_that_does_not_lift(client, hub, seconds, message):
    refuse(hub, OPTIONAL, 429, {"Retry-After": seconds})
    assert message in client.error("network")
    client.assert_incomplete()


def test_a_mirrors_bare_403_means_absent(client, hub):
    hub.storage = None
    hub.fault("HEAD", OPTIONAL, status=403)
    assert contents(client.fetch()) == without(OPTIONAL)
    assert "config.json; check the name" in client.error("file", name="org/other")


@pytest.mark.parametrize("file", FILES)
def test_a_403_with_a_message_is_no_absence(client, hub, file):
    message = "Please enable access to public gated repositories in your fine-grained token settings."
    refuse(hub, file, 403, {"X-Error-Message": message}, times=1)
    assert f'403 for {file}; the hub says "{message}"' in client.error("file")
    client.assert_incomplete()
    assert contents(client.fetch()) == FILES


@pytest.mark.parametrize(
    ("status", "kind", "message"), [(429, "cancelled", "cancelled"), (401, "file", "not now")]
)
def test_a_failed_look_for_an_adapter_is_reported(client, hub, status, kind, message):
    hub.publish("org/adapter", {"adapter_config.json": b"{}"})
    refuse(hub, "adapter_config.json", status, {"X-Error-Message": "not now"})
    assert message in client.error(kind, "cancel-at=0", name="org/adapter")


def test_a_second_look_for_an_adapter_leaves_the_models_error(client, hub):
    hub.publish("org/empty", {})
    refuse(hub, "adapter_config.json", 429, {"Retry-After": 0}, times=1)
    assert "does not offer config.json" in client.error("file", name="org/empty")


def test_the_hubs_reasons(client, hub):
    assert "no such model" in client.error("file", name="org/other")
    assert 'no revision "v2"' in client.error("file", "revision=v2")
    hub.fault("HEAD", "config.json", status=403, headers={"X-Error-Code": "GatedRepo"})
    assert "accept its terms" in client.error("file")
    assert client.tree() == {}


def test_a_rejected_token(client, hub):
    refuse(hub, "config.json", 401, {"X-Error-Message": "hf_test is expired\x1b[2J"})
    client.cache.parent.mkdir(parents=True)
    (client.cache.parent / "token").write_text("hf_test")
    assert f"rejected the token from {client.cache.parent}/token" in client.error("file")
    client.env["HF_TOKEN"] = "hf_test"
    message = client.error("file")
    assert "rejected the token from HF_TOKEN" in message
    assert "is expired" in message
    assert "no such model" not in message
    assert "hf_test" not in message


def test_a_sign_in_page_in_mid_download_is_not_cached(client, hub):
    page = {"X-Repo-Commit": None, "X-Linked-Etag": None, "ETag": '"page"'}
    refuse(hub, OPTIONAL, 200, page, times=1)
    assert contents(client.fetch()) == FILES
    assert not (client.model / "blobs/page").exists()
