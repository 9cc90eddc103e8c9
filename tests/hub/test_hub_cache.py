"""Which files are fetched, where they go, and when the cache alone serves."""

import json
import os
import subprocess
import sys

import pytest
from hub_client import FILES, NAME, SIZE, WEIGHTS, contents, without
from mock_hub import etag_of

INDEX = "model.safetensors.index.json"
PAIR = {"vocab.json": b'{"a": 0}', "merges.txt": b"", "added_tokens.json": b'{"b": 1}'}


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


@pytest.mark.parametrize("mirror", [False, True])
def test_layout(client, hub, mirror):
    commit = hub.publish(NAME, FILES | PAIR | {"pytorch_model.bin": b"unwanted"})
    if mirror:
        hub.storage = None
    folder = client.fetch()
    assert folder == client.model / "snapshots" / commit
    assert contents(folder) == FILES
    assert (client.model / "refs/main").read_text() == commit
    assert {name: os.readlink(folder / name) for name in FILES} == {
        name: f"../../blobs/{etag_of(name, data)}" for name, data in FILES.items()
    }
    assert len(list(client.blob.parent.iterdir())) == len(FILES)
    assert {request.headers["accept-encoding"] for request in hub.requests} == {"identity"}


def test_progress_rises_and_ends_once(client):
    client.fetch()
    done = [int(line.split()[2]) for line in client.lines if line.startswith(f"progress {WEIGHTS} ")]
    assert done == sorted(done)
    assert done.index(SIZE) == len(done) - 1


def test_a_cached_model_needs_no_network_no_libcurl_and_no_writing(client, hub):
    folder = client.fetch()
    before = client.tree()
    hub.requests.clear()
    assert client.fetch() == client.fetch("no-libcurl") == client.fetch(f"revision={folder.name}") == folder
    assert hub.requests == []
    assert client.tree() == before


def test_tokenizer_alone_then_the_rest(client, hub):
    assert contents(client.fetch("tokenizer")) == without(WEIGHTS, "generation_config.json")
    assert f"lacks {WEIGHTS}" in client.error("network", "offline")
    assert contents(client.fetch()) == FILES
    assert len(hub.gets("tokenizer.json")) == 1


def test_vocabulary_and_merges_without_a_config(client, hub):
    hub.publish(NAME, PAIR)
    assert contents(client.fetch("tokenizer")) == PAIR


def test_weights_without_a_tokenizer_are_fetched_only_when_another_is_given(client, hub, storage):
    hub.publish(NAME, without("tokenizer.json"))
    assert "vocab.json and merges.txt" in client.error("file")
    assert storage.requests == []
    assert contents(client.fetch("weights")) == without("tokenizer.json")


def test_a_pickle_gets_the_way_to_convert_it(client, hub):
    hub.publish(NAME, without(WEIGHTS) | {"pytorch_model.bin": b"pickle"})
    assert (
        f"`hf download {NAME} --revision main --local-dir old-model && "
        "python3 tools/convert_checkpoint.py old-model/pytorch_model.bin converted-model`"
    ) in client.error("file")


def test_shards(client, hub, storage):
    shards = {"part 1.safetensors": b"one", "b+2.safetensors": b"two"}
    files = without(WEIGHTS) | shards | {INDEX: index_of(*shards, *shards)}
    hub.publish(NAME, files | {"unlisted.safetensors": b"no"})
    folder = client.fetch()
    assert contents(folder) == files
    assert len(storage.requests) == 2
    (folder / "b+2.safetensors").resolve().unlink()
    assert "lacks b+2.safetensors" in client.error("network", "offline")
    assert contents(client.fetch()) == files


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (index_of("absent.safetensors"), "does not offer absent.safetensors"),
        (index_of("../../../escape"), "not a plain file name"),
        (index_of("/escape"), "not a plain file name"),
        (index_of("\x1b[2J"), "not a plain file name"),
        (index_of(None), "not a plain file name"),
        (index_of(7), "weight_map"),
        (b"{}", "weight_map"),
        (b"<html>", INDEX),
    ],
)
def test_a_bad_index(client, hub, index, message):
    hub.publish(NAME, without(WEIGHTS) | {INDEX: index})
    assert message in client.error("file")
    assert not any("escape" in request.path for request in hub.requests)


def test_an_index_too_large_to_load_fetches_no_shard(client, hub):
    index = index_of("a.safetensors") + b" " * (16 << 20)
    hub.publish(NAME, without(WEIGHTS) | {INDEX: index, "a.safetensors": b"a"})
    assert INDEX in client.error("file")
    assert not any("a.safetensors" in request.path for request in hub.requests)


def test_every_file_comes_from_the_first_commit_seen(client, hub):
    hub.faults.append(lambda request, reply: hub.publish(NAME, dict.fromkeys(FILES, b"newer")))
    assert contents(client.fetch()) == FILES


def test_revisions_share_blobs(client, hub, storage):
    main = client.fetch()
    changed = FILES | {"config.json": b"{}"}
    commit = hub.publish(NAME, changed, revision="refs/pr/1")
    assert contents(client.fetch("revision=refs/pr/1")) == changed
    assert (client.model / "refs/refs/pr/1").read_text() == commit
    assert client.fetch("offline") == main
    assert storage.gets(WEIGHTS) == [None]


def test_a_commit_as_revision_writes_no_ref(client, hub):
    assert contents(client.fetch(f"revision={hub.refs[NAME]['main']}")) == FILES
    assert not (client.model / "refs").exists()


@pytest.mark.parametrize("ref", [b"", b"../../../..", b"f" * 40, b"f" * 4000])
def test_a_damaged_ref_is_mended(client, ref):
    folder = client.fetch()
    (client.model / "refs/main").write_bytes(ref)
    assert client.fetch() == client.fetch("offline") == folder


def test_a_blob_of_the_wrong_size_is_not_reused(client):
    client.blob.parent.mkdir(parents=True)
    client.blob.write_bytes(b"cut")
    assert contents(client.fetch()) == FILES


@pytest.mark.parametrize(
    "full", ["openai-community/gpt2", "openai-community/gpt2-xl", "distilbert/distilgpt2"]
)
def test_old_models_are_found_under_either_name(client, hub, full):
    bare = full.split("/")[1]
    commit = hub.publish(full, FILES)
    model = client.cache / f"models--{full.replace('/', '--')}"
    assert client.fetch(name=bare) == model / "snapshots" / commit
    model = model.rename(client.cache / f"models--{bare}")
    assert (
        client.fetch("offline", name=full)
        == client.fetch("offline", name=bare)
        == model / "snapshots" / commit
    )


def test_the_variables_that_place_the_cache_each_override_the_last(client):
    for variable, value, cache in [
        ("HF_HUB_CACHE", "", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", f"{client.home}/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HUGGINGFACE_HUB_CACHE", f"{client.home}/old", "old"),
        ("HF_HUB_CACHE", f"{client.home}/new one", "new one"),
        ("HF_HUB_CACHE", "$HOME/${HF_HOME}-$UNSET", "~/hf-$UNSET"),
    ]:
        client.env[variable] = value
        assert client.fetch().parents[2] == client.home / cache


def test_a_cache_that_cannot_be_placed_or_written(client):
    (client.home / ".cache").touch()
    assert "HF_HUB_CACHE" in client.error("file")
    del client.env["HOME"]
    assert "HF_HOME" in client.error("file")
    client.env["HF_HOME"] = f"{client.home}/{'x' * 5000}"
    assert "too long" in client.error("file")


def test_offline(client, hub):
    assert "offline" in client.error("network", "offline")
    for value in ["1", "on", "Yes", "TRUE"]:
        client.env["HF_HUB_OFFLINE"] = value
        assert "HF_HUB_OFFLINE" in client.error("network")
    client.env |= {"HF_HUB_OFFLINE": "", "TRANSFORMERS_OFFLINE": "1"}
    assert "TRANSFORMERS_OFFLINE" in client.error("network")
    assert hub.requests == []
    assert client.tree() == {}
    client.env["HF_HUB_OFFLINE"] = "0"
    assert contents(client.fetch()) == FILES


def test_file_systems_without_links_or_locks(client):
    folder = client.fetch("no-links", "no-locks")
    assert contents(folder) == FILES
    assert not (folder / WEIGHTS).is_symlink()
    assert client.fetch("offline") == folder


def test_links_can_be_turned_off(client):
    client.env["HF_HUB_DISABLE_SYMLINKS"] = "1"
    folder = client.fetch()
    assert contents(folder) == FILES
    assert not any(path.is_symlink() for path in folder.iterdir())


def python_client(client, code):
    """The real huggingface_hub, which reads its settings once, on import."""
    command = [sys.executable, "-c", f"from huggingface_hub import *\n{code}"]
    env = client.env | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.run(
        command, env=env, stdout=subprocess.PIPE, text=True, check=True, timeout=60
    ).stdout.split()


def test_huggingface_hub_uses_our_download(client, storage):
    folder = client.fetch()
    code = f"""
cache = scan_cache_dir()
print(len(cache.warnings), cache.size_on_disk)
print(snapshot_download("{NAME}", local_files_only=True), hf_hub_download("{NAME}", "{WEIGHTS}"))"""
    size = sum(map(len, FILES.values()))
    assert python_client(client, code) == ["0", str(size), str(folder), str(folder / WEIGHTS)]
    assert storage.gets(WEIGHTS) == [None]


def test_we_use_huggingface_hubs_download(client):
    assert python_client(client, f"print(snapshot_download('{NAME}'))") == [str(client.fetch("offline"))]
    assert contents(client.fetch("offline")) == FILES
