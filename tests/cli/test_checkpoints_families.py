"""The further families, sliding windows and YaRN give transformers' results, or are refused by name."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from checkpoint_files import (
    FAMILY_CASES,
    FIXTURES,
    LONG_TEXT,
    TOLERANCE,
    YARN,
    longrope,
    score,
    write_model,
)
from numpy.typing import NDArray
from test_checkpoints_llama import NAIVE_NOTICE, refusal

REFERENCES = {
    name: np.array(row) for name, row in json.loads((FIXTURES / "family_references.json").read_text()).items()
}
LIMIT_NOTICE = r"(mini-infer: \S+config.json: \w+: the context is limited to 90 tokens, [^\n]*\n?)?"
# One of each family, with whatever it folds into its weights.
SAMPLES = ["neox_yarn", "opt", "neo", "mistral", "phi3_long_partial", "granite_tied", "smollm3_yarn"]
SAMPLES += ["gemma_biases"]
WINDOWED = ["neo_window", "mistral_window", "qwen3_window", "gemma_wide"]
# The Llama family's.
MEAN_BOUNDS = [("f16", "none", 0.006), ("bf16", "none", 0.05), ("f16", "int8", 0.12)]


def error_of(cli: Any, model: Path, name: str, *flags: object, **options: str) -> NDArray[np.float64]:
    logprobs, notices = score(cli, model, *flags, text=LONG_TEXT, **options)
    assert re.fullmatch(LIMIT_NOTICE + NAIVE_NOTICE, notices)
    return abs(logprobs - REFERENCES[name])


def test_references_tell_the_models_apart() -> None:
    assert REFERENCES.keys() == FAMILY_CASES.keys()
    for a, first in REFERENCES.items():
        for b, second in REFERENCES.items():
            # Phi-3 stores Mistral's weights in another way.
            models = {name.split("/")[0] for name in (a, b)}
            same = len(models) == 1 or models == {"mistral", "phi3"}
            assert (abs(first - second).max() < 10 * TOLERANCE) == same, (a, b)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_matches_transformers(cli: Any, device: str, tmp_path: Path, name: str) -> None:
    write_model(tmp_path, FAMILY_CASES[name])
    for kernels in ("fused", "unfused") if name in SAMPLES + WINDOWED else ("fused",):
        for chunk in (0, 1):
            flags = ("--kernels", kernels, "--chunk-tokens", chunk)
            assert error_of(cli, tmp_path, name, *flags, device=device).max() < TOLERANCE, flags


@pytest.mark.parametrize("name", [*SAMPLES, "neox_no_biases", "neox_wide", "smollm3_wide", "gemma_wide"])
def test_smaller_formats_stay_close(cli: Any, device: str, tmp_path: Path, name: str) -> None:
    write_model(tmp_path, FAMILY_CASES[name])
    for dtype, quantize, bound in MEAN_BOUNDS:
        for chunk in (0, 1):
            flags = ("--quantize", quantize, "--chunk-tokens", chunk)
            assert 0 < error_of(cli, tmp_path, name, *flags, device=device, dtype=dtype).mean() < bound, (
                dtype,
                flags,
            )


def test_centring_rescues_large_keys(cli: Any, device: str, tmp_path: Path) -> None:
    """Softmax ignores an offset of 200 in every key, but bf16 would keep only the keys' whole parts."""
    name = "neox/large_keys"
    write_model(tmp_path, FAMILY_CASES[name])
    for dtype, bound in (("f16", 0.001), ("bf16", 0.008)):
        assert error_of(cli, tmp_path, name, device=device, dtype=dtype).mean() < bound


def test_a_residual_past_the_range_of_f16(cli: Any, device: str, tmp_path: Path) -> None:
    name = "gemma_large_residual"
    write_model(tmp_path, FAMILY_CASES[name])
    for chunk in (0, 1):
        error = error_of(cli, tmp_path, name, "--chunk-tokens", chunk, device=device, dtype="f16")
        assert error.mean() < 0.006


def test_a_window_leaves_the_context_whole(cli: Any, tmp_path: Path) -> None:
    write_model(tmp_path, FAMILY_CASES["gemma_six_layers"])
    model = cli.json("inspect", tmp_path, "--device", "cpu")["model"]
    assert (model["context"], model["window"], model["window_layers"]) == (96, 9, 5)
    assert "9 tokens, in 5 of the layers" in cli("inspect", tmp_path, "--device", "cpu").stdout


def test_the_context_ends_where_longrope_would_change(cli: Any, tmp_path: Path) -> None:
    field, limit = "original_max_position_embeddings", 90
    write_model(tmp_path, FAMILY_CASES["phi3_long"])
    result = cli("inspect", tmp_path, "--device", "cpu", "--json")
    assert json.loads(result.stdout)["model"]["context"] == limit
    assert f"{field}: the context is limited to {limit} tokens" in result.stderr
    run = ("run", tmp_path, "--device", "cpu", "-p")
    assert f"running past the model's {field}, {limit}," in cli.error(
        *run, "a", "--context", limit + 1, status=2
    )
    assert f"the context holds {limit}" in cli.error(*run, "a" * (limit + 1))


@pytest.mark.parametrize(
    ("name", "rename", "extra"),
    [
        ("neox", lambda name: name.replace("embed_out", "lm_head"), "gpt_neox.layers.0.attention.bias"),
        ("neox", lambda name: name.removeprefix("gpt_neox."), "layers.1.attention.rotary_emb.inv_freq"),
        ("opt", lambda name: name.removeprefix("model."), None),
        ("neo", lambda name: name, "transformer.h.1.attn.attention.masked_bias"),
    ],
)
def test_names_of_other_versions(
    cli: Any, tmp_path: Path, name: str, rename: Callable[[str], str], extra: str | None
) -> None:
    case = FAMILY_CASES[name]
    tensors = {rename(key): values for key, values in case.tensors().items()}
    write_model(tmp_path, case, tensors | ({extra: np.ones(4, bool)} if extra else {}))
    assert error_of(cli, tmp_path, name).max() < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("neox", {"rotary_pct": 0.2}, "rotary_pct: 0.2 of a head of 16 is not a positive even number"),
        ("neox", {"rotary_pct": 1.5}, "rotary_pct: 1.5 of a head of 16"),
        ("neox", {"num_attention_heads": 5}, "num_attention_heads: 5 does not divide hidden_size, 48"),
        ("neox", {"attention_bias": False}, "config.json's attention_bias does not call for it"),
        ("opt", {"do_layer_norm_before": False}, "do_layer_norm_before: a norm after each sum"),
        ("opt", {"word_embed_proj_dim": 12}, "word_embed_proj_dim: differs from hidden_size"),
        ("opt", {"_remove_final_layer_norm": True}, "_remove_final_layer_norm: a model without"),
        ("opt", {"layer_norm_elementwise_affine": False}, "layer_norm_elementwise_affine: a norm without"),
        ("opt", {"enable_bias": False}, "config.json's enable_bias does not call for it"),
        ("opt", {"max_position_embeddings": 98}, "max_position_embeddings + 2 calls for 100"),
        ("neo", {"window_size": 0}, "window_size: "),
        ("neo", {"attention_types": [[["local"], 3]]}, "attention_types: must give a kind for each of the 2"),
        ("neo", {"attention_layers": ["local", "far"]}, 'attention_layers[1]: must be "global" or "local"'),
        ("gemma", {"layer_types": ["full_attention"]}, "layer_types: must list a type for each of the 2"),
        ("gemma", {"use_bidirectional_attention": True}, "use_bidirectional_attention: is true, but"),
        ("gemma", {"final_logit_softcapping": 30.0}, "final_logit_softcapping: soft caps are not"),
        ("gemma", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping: soft caps are not"),
        ("gemma", {"rope_parameters": YARN}, "rope_parameters: must have its fields under full_attention"),
        ("gemma", {"sliding_window_pattern": 0}, "sliding_window_pattern: "),
        ("mistral", {"partial_rotary_factor": 0.5}, "partial_rotary_factor: this form of RoPE"),
        ("phi3", {"num_key_value_heads": 3}, "2 num_key_value_heads) x head_dim calls for 72"),
        ("phi3", {"intermediate_size": 24}, "2 x intermediate_size calls for 48"),
        ("phi3", longrope(3), "short_factor: must list a number for each of the 4 pairs"),
        ("phi3", longrope(4, short_factor=[1, 1, 0, 1]), "short_factor[2]: must be a number from"),
        ("granite", {"residual_multiplier": 0}, "residual_multiplier: must be a number from"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers: must list a 0 or a 1 for each of the 4"),
        ("smollm3", {"no_rope_layers": [0, 1, 1, 1]}, "no_rope_layers: RoPE in a later layer but not"),
        ("yarn", {"rope_theta": 1}, "YaRN needs a rope_theta above 1"),
        ("yarn", {"rope_scaling": YARN | {"factor": -1}}, "rope_scaling.factor: must be a number from"),
    ],
    ids=lambda value: list(value)[-1] if isinstance(value, dict) else "",
)
def test_refused_configs(cli: Any, tmp_path: Path, name: str, changes: dict[str, Any], message: str) -> None:
    assert message in refusal(cli, write_model(tmp_path, FAMILY_CASES[name], **changes))
