"""Checkpoints that load give transformers' log-probabilities."""

import json
import shutil

import numpy as np
import pytest
from checkpoint_files import (
    BASE,
    CASES,
    END_OF_TEXT,
    FIXTURES,
    REFERENCES,
    TOLERANCE,
    Case,
    check,
    score,
    transposed,
    write_json,
    write_model,
    write_shards,
    write_tensors,
    write_tokenizer,
)

SAME_AS_BASE = {"base", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "upcast"}


def describe(cli, model, *flags):
    return cli.json("inspect", model, "--device", "cpu", *flags)["model"]


def test_references_tell_the_cases_apart():
    assert REFERENCES.keys() == CASES.keys()
    for name, logprobs in REFERENCES.items():
        assert (abs(logprobs - REFERENCES["base"]).max() > 3 * TOLERANCE) == (name not in SAME_AS_BASE), name


@pytest.mark.parametrize("name", CASES)
def test_matches_transformers(cli, device, tmp_path, name):
    write_model(tmp_path, CASES[name])
    for kernels in ("fused", "unfused"):
        notices = check(cli, tmp_path, name, "--kernels", kernels, device=device)
        assert ("has no biases" in notices) == (name == "no_biases")


# On the CPU the largest errors are 0.006, 0.07 and 0.19. A GPU rounds activations too.
@pytest.mark.parametrize(
    ("dtype", "quantize", "bound"), [("f16", "none", 0.04), ("bf16", "none", 0.4), ("f32", "int8", 0.5)]
)
@pytest.mark.parametrize("name", ["untied", "padded", "odd", "heads_of_64", "heads_of_80"])
def test_levelled_heads_stay_close(cli, device, tmp_path, name, dtype, quantize, bound):
    logprobs, _ = score(
        cli, write_model(tmp_path, CASES[name]), "--quantize", quantize, device=device, dtype=dtype
    )
    assert TOLERANCE < abs(logprobs - REFERENCES[name]).max() < bound


def test_levelling_rescues_a_nearly_constant_column(cli, device, tmp_path):
    """A constant added to a column of an untied head moves all logits alike, so the reference still holds."""
    tensors = CASES["untied"].tensors()
    tensors["lm_head.weight"][:, 3] += 3000  # f16 would round this column to multiples of 2
    logprobs, _ = score(cli, write_model(tmp_path, CASES["untied"], tensors), device=device, dtype="f16")
    assert abs(logprobs - REFERENCES["untied"]).max() < 0.04


def test_as_saved_by_transformers(cli, tmp_path):
    shutil.copytree(FIXTURES / "base", tmp_path, dirs_exist_ok=True)
    write_tokenizer(tmp_path)
    assert check(cli, tmp_path, "base") == ""


@pytest.mark.parametrize(
    "prefix", ["transformer.", "_orig_mod.", "_orig_mod.transformer.", "module._orig_mod.transformer."]
)
def test_prefixes(cli, tmp_path, prefix):
    check(
        cli, write_model(tmp_path, tensors={prefix + name: v for name, v in BASE.tensors().items()}), "base"
    )


def test_skips_masks_and_second_heads(cli, tmp_path):
    mask = np.tril(np.ones((24, 24)))[None, None]
    extra = {
        "h.0.attn.bias": mask.astype(bool),
        "h.1.attn.bias": mask.astype(np.uint8),
        "h.0.attn.masked_bias": np.array(-1e4, np.float32),
        "h.1.attn.masked_bias": np.array(-np.inf),
        "multiple_choice_head.summary.weight": np.ones((1, 8), np.float32),
        "v_head.summary.bias": np.ones(1, np.float32),
    }
    check(cli, write_model(tmp_path, tensors=extra | BASE.tensors()), "base")


def test_mixed_types(cli, tmp_path):
    tensors = {name: v.astype(np.float16) if v.ndim == 2 else v for name, v in CASES["f16"].tensors().items()}
    tensors["lm_head.weight"] = tensors["wte.weight"].astype(np.float32)
    check(cli, write_model(tmp_path, tensors=tensors), "f16")
    assert describe(cli, tmp_path)["tied"]


@pytest.mark.parametrize(("keep_embedding", "config_tied"), [(False, True), (True, True), (True, False)])
def test_tied_tables(cli, tmp_path, keep_embedding, config_tied):
    tensors = BASE.tensors()
    tensors["lm_head.weight"] = tensors["wte.weight"] if keep_embedding else tensors.pop("wte.weight")
    assert check(cli, write_model(tmp_path, tensors=tensors, tie_word_embeddings=config_tied), "base") == ""
    model = describe(cli, tmp_path)
    assert model["tied"]
    assert model["parameters"] == sum(values.size for values in BASE.tensors().values())


def test_a_different_head_wins_over_the_config(cli, tmp_path):
    notices = check(cli, write_model(tmp_path, CASES["untied"], tie_word_embeddings=True), "untied")
    assert "lm_head.weight differs from wte.weight" in notices


def test_a_head_that_differs_in_its_last_weight_is_untied(cli, tmp_path):
    tensors = BASE.tensors()
    tensors["lm_head.weight"] = tensors["wte.weight"].copy()
    tensors["lm_head.weight"][-1, -1] += 1e-6
    assert not describe(cli, write_model(tmp_path, tensors=tensors))["tied"]


@pytest.mark.parametrize("name", ["base", "no_biases", "square_mlp", "odd", "bf16"])
def test_nanogpt_layout(cli, tmp_path, name):
    check(cli, write_model(tmp_path, CASES[name], transposed(CASES[name].tensors())), name)


def test_config_aliases_bom_and_crlf(cli, tmp_path):
    aliases = {
        "n_embd": "hidden_size",
        "n_head": "num_attention_heads",
        "n_layer": "num_hidden_layers",
        "n_positions": "max_position_embeddings",
    }
    config = {aliases.get(key, key): value for key, value in BASE.config().items()}
    config |= {"n_inner": None, "pruned_heads": {}, "add_cross_attention": False, "other": float("inf")}
    text = "\ufeff" + json.dumps(config, indent=2).replace("\n", "\r\n")
    (write_model(tmp_path) / "config.json").write_bytes(text.encode())
    check(cli, tmp_path, "base")


def test_a_config_older_than_model_type(cli, tmp_path):
    check(cli, write_model(tmp_path, model_type=None, architectures=["GPT2LMHeadModel"]), "base")


@pytest.mark.parametrize("source", [".", "model.safetensors.index.json", "part two"])
def test_shards(cli, tmp_path, source):
    names = ["model-00001-of-00003.safetensors", "part two", "poids-é.safetensors"]
    write_shards(tmp_path, names, extra={"lm_head.weight": names[0]})
    check(cli, tmp_path / source, "base")


def test_a_named_file_is_the_one_that_loads(cli, tmp_path):
    write_shards(tmp_path, ["a.safetensors", "b.safetensors"])
    write_tensors(tmp_path / "other.safetensors", CASES["no_biases"].tensors())
    check(cli, tmp_path / "other.safetensors", "no_biases")


def test_symbolic_links_as_in_the_hub_cache(cli, tmp_path):
    snapshot = write_model(tmp_path / "snapshot")
    for i, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(tmp_path / f"blob{i}")
        file.symlink_to(f"../blob{i}")
    check(cli, snapshot, "base")
    check(cli, snapshot / "model.safetensors", "base")


def test_notices_for_what_is_not_applied(cli, tmp_path):
    write_model(tmp_path, auto_map={"AutoModel": "custom.Model"}, eos_token_id=50256)
    write_json(tmp_path / "adapter_config.json", {})
    notices = check(cli, tmp_path, "base")
    assert "auto_map: the model's own Python code is not run" in notices
    assert "LoRA adapter beside the weights is not applied" in notices
    assert "eos_token_id: ignoring 50256" in notices


def always_saying(token, case=CASES["untied"]):
    """Weights whose likeliest token is `token`, whatever came before."""
    tensors = case.tensors()
    tensors["ln_f.weight"][:], tensors["ln_f.bias"][:] = 0, 1
    tensors.get("lm_head.weight", tensors["wte.weight"])[token] = 10
    return tensors


def run(cli, model, *flags, device="cpu"):
    return cli.json("run", model, "-p", "ab", "-n", 12, "--device", device, *flags)


@pytest.mark.parametrize(
    ("in_config", "generation_config", "reason"),
    [
        (7, None, "stop"),
        ([3, 7], None, "stop"),
        (None, None, "length"),
        (None, {"eos_token_id": [50256, 7]}, "stop"),
        (7, {"eos_token_id": 3}, "length"),
        (7, {"eos_token_id": None}, "stop"),
    ],
)
def test_end_of_text_ids(cli, tmp_path, in_config, generation_config, reason):
    write_model(tmp_path, CASES["untied"], always_saying(7), eos_token_id=in_config)
    if generation_config:
        write_json(tmp_path / "generation_config.json", generation_config)
    assert run(cli, tmp_path)["finish_reason"] == reason


def test_bos_from_generation_config_where_the_tokenizer_has_none(cli, tmp_path):
    write_json(write_model(tmp_path) / "generation_config.json", {"bos_token_id": 5})
    write_json(tmp_path / "tokenizer_config.json", {"bos_token": None})
    assert cli.json("run", tmp_path, "-p", "", "-n", 1, "--device", "cpu")["prompt_tokens"] == [5]


@pytest.mark.parametrize(
    "flags", [("--dtype", "f32"), ("--quantize", "int8"), ("--temperature", 5, "--seed", 1)]
)
def test_padding_rows_are_never_chosen(cli, device, tmp_path, flags):
    write_model(tmp_path, CASES["padded"], always_saying(100, CASES["padded"]))
    tokens = run(cli, tmp_path, "--ignore-eos", *flags, device=device)["tokens"]
    assert len(tokens) == 12
    assert max(tokens) <= END_OF_TEXT


def move_token(folder, token, new_id):
    write_json(folder / "vocab.json", json.loads((folder / "vocab.json").read_text()) | {token: new_id})


def test_a_gap_between_tokens_is_never_chosen(cli, device, tmp_path):
    write_model(tmp_path, CASES["padded"], always_saying(END_OF_TEXT + 1, CASES["padded"]))
    move_token(tmp_path, "<|endoftext|>", END_OF_TEXT + 3)
    result = cli("run", tmp_path, "-p", "a", "-n", 4, "--ignore-eos", "--json", "--device", device)
    assert not set(json.loads(result.stdout)["tokens"]) & set(range(END_OF_TEXT, END_OF_TEXT + 3))
    assert "no token for" not in result.stderr


def test_a_wide_gap_between_tokens_gets_a_notice(cli, tmp_path):
    move_token(write_model(tmp_path, Case({"vocab_size": 400})), "<|endoftext|>", END_OF_TEXT + 300)
    notices = cli("run", tmp_path, "-p", "a", "-n", 1).stderr
    assert f"no token for 300 of the ids 0 to {END_OF_TEXT + 300}, starting with {END_OF_TEXT};" in notices


def test_a_far_smaller_tokenizer_gets_a_notice(cli, tiny, tmp_path):
    write_tokenizer(tmp_path)
    notices = cli("run", tiny, "--tokenizer", tmp_path, "-p", "a", "-n", 1).stderr
    assert f"covers only {END_OF_TEXT + 1} of the model's 2049 ids" in notices


def test_a_token_beyond_the_embedding_leaves_padding_unchosen(cli, device, tmp_path):
    move_token(write_model(tmp_path, CASES["padded"], always_saying(100, CASES["padded"])), "<far>", 5000)
    result = cli("run", tmp_path, "-p", "a", "-n", 4, "--ignore-eos", "--json", "--device", device)
    assert max(json.loads(result.stdout)["tokens"]) <= END_OF_TEXT
    assert "no token for" not in result.stderr


def test_an_added_token_beyond_the_embedding(cli, device, tmp_path):
    write_json(write_model(tmp_path) / "added_tokens.json", {"<pad>": END_OF_TEXT + 1})
    check(cli, tmp_path, "base", device=device)
    assert str(END_OF_TEXT + 1) in cli.error("run", tmp_path, "-p", "a<pad>", "--device", device)


@pytest.mark.parametrize("value", [0, 1e-42])
def test_zero_and_denormal_rows_under_int8(cli, device, tmp_path, value):
    tensors = CASES["untied"].tensors()
    tensors["wte.weight"][0] = tensors["lm_head.weight"][1] = tensors["lm_head.weight"][:, 2] = value
    tensors["h.0.mlp.c_fc.weight"][:, 3] = tensors["h.1.attn.c_proj.weight"][:] = value
    exact, _ = score(cli, write_model(tmp_path, CASES["untied"], tensors), device=device)
    quantized, _ = score(cli, tmp_path, "--quantize", "int8", device=device)
    assert abs(quantized - exact).max() < 0.5


def test_a_preset_is_finite_in_f16(cli, device, tmp_path):
    write_tokenizer(tmp_path)
    logprobs, _ = score(
        cli, "random:gpt2", "--tokenizer", tmp_path, "--context", 64, device=device, dtype="f16"
    )
    # Logits have a standard deviation of 0.6, so log-probabilities vary around -log(50257).
    assert abs(logprobs + np.log(50257)).max() < 4
    assert logprobs.std() > 0.2
