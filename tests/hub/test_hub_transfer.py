"""Downloads that are cut off, corrupted, or contended."""

import fcntl
import hashlib
import itertools
import os

import pytest
from hub_client import FILES, NAME, SIZE, WEIGHTS, contents

DATA = FILES[WEIGHTS]


def test_dropped_connections_resume_for_as_long_as_they_gain(client, storage):
    storage.fault("GET", WEIGHTS, drop_after=100_000)
    assert contents(client.fetch()) == FILES
    assert storage.gets(WEIGHTS) == [None] + [f"bytes={start}-" for start in range(100_000, SIZE, 100_000)]


def test_a_run_that_gives_up_is_resumed_by_the_next(client, storage):
    storage.fault("GET", WEIGHTS, drop_after=0)
    storage.fault("GET", WEIGHTS, times=1, drop_after=1234)
    assert "cannot reach" in client.error("network")
    assert "secret" not in client.lines[-1]
    client.assert_incomplete()
    storage.faults.clear()
    assert contents(client.fetch()) == FILES
    assert storage.gets(WEIGHTS) == [None] + ["bytes=1234-"] * 5


@pytest.mark.parametrize(
    ("partial", "fault", "gets"),
    [
        (DATA[:10], {"status": 200, "body": DATA}, ["bytes=10-"]),
        (DATA[:10], {"headers": {"Content-Range": f"bytes 0-{SIZE - 11}/{SIZE}"}}, ["bytes=10-", None]),
        (DATA[:10], {"status": 416}, ["bytes=10-", None]),
        (bytes(10), {}, ["bytes=10-", None]),
        (DATA, {}, []),
        (DATA + b"more", {}, [None]),
    ],
    ids=["range ignored", "another range", "range refused", "corrupt", "whole", "too long"],
)
def test_resuming(client, storage, partial, fault, gets):
    client.leave_partial(partial)
    storage.fault("GET", WEIGHTS, times=1, **fault)
    assert contents(client.fetch()) == FILES
    assert storage.gets(WEIGHTS) == gets
    assert not client.partial.exists()


def test_a_wrong_checksum(client, storage):
    storage.fault("GET", WEIGHTS, body=DATA[:-1] + bytes([DATA[-1] ^ 1]))
    assert "SHA-256" in client.error("file")
    client.assert_incomplete()
    assert not client.partial.exists()


@pytest.mark.parametrize("body", [b"", b"<html>", b"<html>" * 100])
def test_a_wrong_size_is_caught_without_a_checksum(client, hub, body):
    hub.fault("GET", "config.json", times=1, body=body)
    assert contents(client.fetch()) == FILES
    assert hub.gets("config.json") == [None, None]


def test_a_hub_that_gives_no_sizes(client, hub, storage):
    client.leave_partial(DATA[:10])
    hub.fault("HEAD", WEIGHTS, headers={"X-Linked-Size": None})
    storage.fault("GET", WEIGHTS, headers={"Content-Length": None})
    assert contents(client.fetch()) == FILES
    assert client.lines[-2] == f"progress {WEIGHTS} {SIZE} {SIZE}"


def test_a_killed_download_leaves_nothing_that_looks_complete(client, storage):
    storage.fault("GET", WEIGHTS, times=1, stall_after=5000)
    with client.start() as process:
        client.wait_for(process, f"progress {WEIGHTS} 5000 ")
        process.kill()
    client.assert_incomplete()
    assert contents(client.fetch()) == FILES
    assert storage.gets(WEIGHTS) == [None, "bytes=5000-"]


def test_cancelling(client, storage):
    storage.fault("GET", WEIGHTS, times=1, stall_after=5000)
    client.error("cancelled", "cancel-at=5000")
    client.assert_incomplete()
    assert client.partial.read_bytes() == DATA[:5000]


def test_without_locks_a_cancelled_download_resumes(client, storage):
    storage.fault("GET", WEIGHTS, times=1, stall_after=5000)
    client.error("cancelled", "cancel-at=5000", "no-locks")
    assert list(client.model.glob("blobs/*.incomplete")) == [client.partial]
    assert contents(client.fetch("no-locks")) == FILES
    assert storage.gets(WEIGHTS) == [None, "bytes=5000-"]


@pytest.mark.parametrize("file", ["tokenizer.json", WEIGHTS])
def test_locks_that_are_granted_to_everyone(client, hub, storage, file):
    """The second download starts and ends in the middle of the first."""
    files = FILES | {"tokenizer.json": DATA[:50_060]}
    hub.publish(NAME, files)
    server = storage if file == WEIGHTS else hub
    server.fault("GET", file, times=1, stall_after=1000)
    with client.start("local-locks") as first:
        client.wait_for(first, f"progress {file} 1000 ")
        assert contents(client.fetch("local-locks")) == files
        server.resume.set()
        assert contents(client.folder(first)) == files
    assert not list(client.model.glob("blobs/*.incomplete"))


def test_a_stalled_download_whose_file_was_cleared_away_tries_again(client, storage):
    storage.fault("GET", WEIGHTS, times=1, stall_after=1000)
    with client.start("local-locks") as first:
        client.wait_for(first, f"progress {WEIGHTS} 1000 ")
        [stalled] = client.model.glob("blobs/*.incomplete")
        os.utime(stalled, (0, 0))
        client.error("cancelled", "cancel-at=1001", "local-locks")
        assert not stalled.exists()
        storage.resume.set()
        assert contents(client.folder(first)) == FILES


def test_a_small_file_is_checked_against_its_etag(client, hub):
    hub.fault("GET", "tokenizer.json", times=1, body=FILES["tokenizer.json"].upper())
    assert "tokenizer.json arrived with the wrong SHA-1" in client.error("file")
    client.assert_incomplete()
    assert contents(client.fetch()) == FILES


@pytest.mark.parametrize("etag", [hashlib.sha1(FILES["config.json"]).hexdigest(), "opaque-1"])
def test_a_mirrors_own_etags(client, hub, etag):
    hub.fault("HEAD", "config.json", headers={"X-Linked-Etag": etag})
    assert contents(client.fetch()) == FILES


def test_two_processes_download_once(client, storage):
    storage.fault("GET", WEIGHTS, stall_after=5000)
    with client.start() as first:
        client.wait_for(first, f"progress {WEIGHTS} 5000 ")
        with client.start() as second:
            client.wait_for(second, f"notice waiting for another download of {WEIGHTS}")
            storage.resume.set()
            assert contents(client.folder(second)) == contents(client.folder(first)) == FILES
    assert storage.gets(WEIGHTS) == [None]


@pytest.mark.parametrize(
    "options", [[], ["no-locks"], ["no-locks", "no-links"], ["local-locks"], ["local-locks", "no-links"]]
)
def test_a_crowd_on_an_empty_cache(client, options):
    for process in [client.start(*options) for _ in range(4)]:
        assert contents(client.folder(process)) == FILES


def test_a_link_is_never_removed_since_another_client_may_be_reading_it(client):
    link = client.fetch("no-locks") / WEIGHTS
    lines = client.lines
    link.unlink()
    link.symlink_to("../../blobs/gone")
    assert contents(client.fetch("no-locks")) == FILES
    assert not [line for line in lines + client.lines if line.startswith("unlink")]
    assert not list(client.model.rglob("*.incomplete"))


def test_the_wait_for_another_clients_lock_can_be_cancelled(client, storage):
    client.leave_partial(DATA[:5000])
    lock = client.cache / ".locks" / client.model.name / f"{client.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        client.error("cancelled", "cancel-at=5000")
    assert storage.requests == []
    assert client.partial.read_bytes() == DATA[:5000]


@pytest.mark.parametrize("room", [0, 300_000])
def test_a_disk_that_fills(client, room):
    assert "free some space" in client.error("file", f"disk={room}")
    client.assert_incomplete()
    assert contents(client.fetch()) == FILES


def test_a_disk_that_fills_within_the_ref(client):
    assert "free some space" in client.error("file", f"disk={sum(map(len, FILES.values())) + 20}")
    assert not (client.model / "refs/main").exists()
    assert not list(client.model.glob("blobs/*.incomplete"))


def test_a_file_larger_than_the_disk_is_refused_before_it_starts(client, hub, storage):
    hub.fault("HEAD", WEIGHTS, headers={"X-Linked-Size": 10**17})
    assert "100000000000.0 MB are needed" in client.error("file")
    assert storage.requests == []


def test_every_allocation_read_and_sync_may_fail(client, hub):
    files = {name: FILES[name] for name in ["config.json", "tokenizer.json"]} | {"a.safetensors": b"a"}
    files["model.safetensors.index.json"] = b'{"weight_map": {"t": "a.safetensors"}}'
    hub.publish(NAME, files)
    for nth in itertools.count():
        client.env["HF_HUB_CACHE"] = str(client.home / str(nth))
        line = client.finish(client.start(f"fail={nth}"))
        if "injected" not in client.lines:
            break
        assert line.startswith(("error memory ", "error file ")), line
    assert nth > 15
    assert contents(client.fetch("offline")) == files


def test_a_silent_hub_times_out_and_resumes(client, storage):
    client.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    storage.fault("GET", WEIGHTS, times=1, stall_after=0)
    assert contents(client.fetch()) == FILES
    assert storage.gets(WEIGHTS) == [None, None]


def test_a_hub_out_of_reach(client, hub):
    assert "install curl" in client.error("network", "no-libcurl")
    hub.shutdown()
    hub.server_close()
    assert f"cannot reach {hub.url}" in client.error("network")
