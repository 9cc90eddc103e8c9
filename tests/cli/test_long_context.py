"""The commands on a model like Llama 3: 131,072 positions, and a tokenizer that adds BOS."""

import json
import shutil
from pathlib import Path

import pytest
from checkpoint_files import write_model
from llama_cases import LlamaCase

TOKENIZER = Path(__file__).resolve().parents[1] / "fixtures/tokenizers/llama3/tokenizer.json"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (bos,) = (token["id"] for token in json.loads(TOKENIZER.read_text())["added_tokens"])
    changes = {"max_position_embeddings": 131072, "vocab_size": bos + 1, "bos_token_id": bos}
    case = LlamaCase(changes)
    folder = write_model(tmp_path_factory.mktemp("llama"), case)
    shutil.copy(TOKENIZER, folder)
    return folder


def test_windows_stop_at_8192_unless_asked(cli, model):
    def window(*flags):
        return cli.json("perplexity", model, "-p", "It was late", *flags)["window"]

    assert [window(), window("--window", 9000), window("--context", 10000)] == [8192, 9000, 10000]


def test_bos_comes_once_and_its_absence_is_said(cli, model):
    bare = cli.json("tokenize", model, "-p", "It was", "--add-bos", "off")["tokens"]
    bos, *rest = cli.json("run", model, "-p", "It was", "-n", 1)["prompt_tokens"]
    assert rest == bare
    assert cli.json("run", model, "-p", "It was", "-n", 1, "--add-bos", "on")["prompt_tokens"] == [bos, *bare]
    assert "left out without --add-bos" in cli("score", model, stdin="It was").stderr
    with_bos = cli("score", model, "--add-bos", stdin="It was")
    assert "left out" not in with_bos.stderr
    assert json.loads(with_bos.stdout)["scored_tokens"] == len(bare)


@pytest.mark.parametrize(("batch", "prompt"), [(1, 8200), (9, 2048)])
def test_bench_makes_room_for_what_it_times(cli, model, batch, prompt):
    flags = ("--kernels", "fused", "--batch", batch, "--prompt-tokens", prompt, "-n", 1, "--repeats", 1)
    (row,) = cli.json("bench", model, *flags, "--threads", 1)["results"]
    engine = cli.json("inspect", model)["engine"]
    per_token = engine["kv_bytes"] / engine["cache_tokens"]
    assert row["prefill_tokens"] == prompt
    assert batch * prompt <= row["kv_bytes"] / per_token < batch * (prompt + 64)
