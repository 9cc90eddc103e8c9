"""The Llama family gives transformers' log-probabilities, or is refused by name."""

import json
import re
import shutil

import numpy as np
import pytest
from checkpoint_files import (
    FIXTURES,
    LLAMA3,
    LLAMA_CASES,
    LONG_TEXT,
    TOLERANCE,
    score,
    write_json,
    write_model,
    write_tensors,
    write_tokenizer,
)

REFERENCES = {
    name: np.array(row) for name, row in json.loads((FIXTURES / "llama_references.json").read_text()).items()
}
LAYER = "model.layers.1."
# All that may be said: a GPU has no flash kernel for some of these head sizes.
NAIVE_NOTICE = r"(mini-infer: attention is naive: no flash kernel on cuda:\d+ takes a head size of \d+)?"
WINDOW = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4}


def error_of(cli, model, name, *flags, **options):
    logprobs, notices = score(cli, model, *flags, text=LONG_TEXT, **options)
    assert re.fullmatch(NAIVE_NOTICE, notices)
    return abs(logprobs - REFERENCES[name])


def refusal(cli, model, *flags):
    return cli.error("run", model, "-p", "a", "-n", 1, "--device", "cpu", *flags)


def test_references_tell_the_models_apart():
    assert REFERENCES.keys() == LLAMA_CASES.keys()
    for a, first in REFERENCES.items():
        for b, second in REFERENCES.items():
            assert (abs(first - second).max() > 10 * TOLERANCE) == (a.split("/")[0] != b.split("/")[0]), (
                a,
                b,
            )


@pytest.mark.parametrize("name", LLAMA_CASES)
def test_matches_transformers(cli, device, tmp_path, name):
    write_model(tmp_path, LLAMA_CASES[name])
    for kernels in ("fused", "unfused"):
        for chunk in (0, 1):
            flags = ("--kernels", kernels, "--chunk-tokens", chunk)
            assert error_of(cli, tmp_path, name, *flags, device=device).max() < TOLERANCE, flags


# On the CPU the mean errors reach 0.0015, 0.011 and 0.055; a wrong theta gives 0.8.
@pytest.mark.parametrize(
    ("dtype", "quantize", "bound"), [("f16", "none", 0.006), ("bf16", "none", 0.05), ("f16", "int8", 0.12)]
)
@pytest.mark.parametrize("name", ["llama_biases", "llama_heads_of_64", "qwen2", "qwen2_heads_of_64", "qwen3"])
def test_smaller_formats_stay_close(cli, device, tmp_path, name, dtype, quantize, bound):
    write_model(tmp_path, LLAMA_CASES[name])
    for chunk in (0, 1):
        flags = ("--quantize", quantize, "--chunk-tokens", chunk)
        assert 0 < error_of(cli, tmp_path, name, *flags, device=device, dtype=dtype).mean() < bound


@pytest.mark.parametrize(
    ("columns", "feeders"),
    [
        (["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], ["input_layernorm.weight"]),
        (["self_attn.o_proj"], ["self_attn.v_proj.weight", "self_attn.v_proj.bias"]),
        (["mlp.gate_proj", "mlp.up_proj"], ["post_attention_layernorm.weight"]),
        (["mlp.down_proj"], ["mlp.up_proj.weight", "mlp.up_proj.bias"]),
    ],
)
def test_balancing_rescues_a_large_column(cli, device, tmp_path, columns, feeders):
    """A column 100 times larger, with an input 100 times smaller, is the same model."""
    case = LLAMA_CASES["llama_biases"]
    tensors = case.tensors()
    for layer in ("model.layers.0.", LAYER):
        for name in columns:
            # Each of the three heads in o_proj's first group reads value 1.
            tensors[f"{layer}{name}.weight"][:, [1, 5, 9] if "o_proj" in name else 1] *= 100
        for name in feeders:
            tensors[layer + name][1] /= 100
    write_model(tmp_path, case, tensors)
    assert error_of(cli, tmp_path, "llama_biases", "--quantize", "int8", device=device).mean() < 0.12


def test_as_saved_by_transformers(cli, tmp_path):
    shutil.copytree(FIXTURES / "llama", tmp_path, dirs_exist_ok=True)
    write_tokenizer(tmp_path)
    assert error_of(cli, tmp_path, "llama_bf16").max() < TOLERANCE


def test_bare_names_saved_frequencies_and_no_model_type(cli, tmp_path):
    case = LLAMA_CASES["qwen3"]
    tensors = {name.removeprefix("model."): values for name, values in case.tensors().items()}
    tensors["layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(64, np.float32)
    write_model(tmp_path, case, tensors, model_type=None, architectures=["Qwen3ForCausalLM"])
    assert error_of(cli, tmp_path, "qwen3").max() < TOLERANCE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma4_text"}, '"gemma4_text" is not supported; supported model types: gpt2, '),
        ({"model_type": "qwen2"}, "tensor layers.0.self_attn.q_proj.bias is missing"),
        ({"model_type": "qwen3"}, "config.json's num_attention_heads x head_dim calls for 384"),
        ({"attention_bias": True}, "tensor layers.0.self_attn.q_proj.bias is missing"),
        (
            {"num_key_value_heads": None},
            "is 8, but config.json's num_key_value_heads x head_dim calls for 24",
        ),
        ({"num_key_value_heads": 2}, "num_key_value_heads: 2 does not divide num_attention_heads, 3"),
        ({"head_dim": 7}, "head_dim: comes to 7, but RoPE needs a positive even number"),
        ({"num_attention_heads": 25}, "head_dim: comes to 0"),
        ({"head_dim": 65536}, "3 heads of 65536 are above the limit"),
        ({"intermediate_size": 24}, "is 40, but config.json's intermediate_size calls for 24"),
        ({"num_hidden_layers": 3}, "has 2 layers, but config.json's num_hidden_layers is 3"),
        ({"hidden_act": "xielu"}, 'hidden_act: "xielu" is not supported'),
        ({"rope_theta": 0}, "rope_theta: must be a number from"),
        ({"rope_scaling": "linear"}, "rope_scaling: expected an object"),
        ({"rope_scaling": {"type": "dynamic"}}, 'rope_scaling.type: "dynamic" is not supported'),
        ({"rope_parameters": {"rope_type": "new"}}, "RoPE types: default, linear, llama3, yarn, longrope"),
        ({"rope_parameters": {"rope_type": "linear"}}, "rope_parameters.factor: must be a number from"),
        ({"rope_scaling": LLAMA3 | {"high_freq_factor": 1}}, "must be above low_freq_factor"),
        ({"rope_parameters": {"full_attention": {}}}, "full_attention: this form of RoPE is not supported"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor: this form of RoPE is not supported"),
        ({"rope_interleaved": True}, "rope_interleaved: this form of RoPE is not supported"),
        (
            WINDOW | {"layer_types": ["linear_attention"]},
            'layer_types[0]: "linear_attention" is not supported',
        ),
    ],
    ids=lambda value: list(value)[-1] if isinstance(value, dict) else "",
)
def test_refused_configs(cli, tmp_path, changes, message):
    assert message in refusal(cli, write_model(tmp_path, LLAMA_CASES["llama"], **changes))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama_tied", {"tie_word_embeddings": None}, "lm_head.weight is missing"),
        ("llama_biases", {"mlp_bias": False}, "but config.json's mlp_bias does not call for it"),
        ("qwen2", {"model_type": "llama"}, "but config.json's attention_bias does not call for it"),
        (
            "qwen3",
            {"model_type": "llama"},
            "q_norm.weight, but config.json's model_type does not call for it",
        ),
    ],
)
def test_tensors_at_odds_with_the_config(cli, tmp_path, name, changes, message):
    assert message in refusal(cli, write_model(tmp_path, LLAMA_CASES[name], **changes))


@pytest.mark.parametrize("quantize", ["none", "int8"])
@pytest.mark.parametrize("name", ["self_attn.k_proj.weight", "self_attn.v_proj.bias", "mlp.up_proj.weight"])
def test_a_nan_is_traced_to_its_tensor_and_shard(cli, tmp_path, name, quantize):
    case = LLAMA_CASES["llama_biases"]
    tensors = case.tensors()
    damaged = {LAYER + name: tensors.pop(LAYER + name)}
    damaged[LAYER + name].flat[-1] = np.nan
    (write_model(tmp_path, case, tensors) / "model.safetensors").rename(tmp_path / "a.safetensors")
    write_tensors(tmp_path / "b.safetensors", damaged)
    shards = dict.fromkeys(tensors, "a.safetensors") | dict.fromkeys(damaged, "b.safetensors")
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": shards})
    message = refusal(cli, tmp_path, "--quantize", quantize)
    assert f"b.safetensors: tensor layers.1.{name} holds a NaN" in message
