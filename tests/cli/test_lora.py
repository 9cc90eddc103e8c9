"""An adapter gives the results of a checkpoint into which NumPy has merged it, or is refused by name."""

import shutil
from functools import partial

import numpy as np
import pytest
from checkpoint_files import (
    BASE,
    FAMILY_CASES,
    LLAMA_CASES,
    REFERENCES,
    TOLERANCE,
    noise,
    score,
    transposed,
    write_json,
    write_model,
    write_tensors,
)

GPT2, LLAMA, TIED = BASE, LLAMA_CASES["llama"], LLAMA_CASES["llama_tied"]
CONV1D = [
    f"h.{i}.{name}" for i in range(2) for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
]
PROJECTIONS = [name.removesuffix(".weight") for name in LLAMA.tensors() if name.endswith("_proj.weight")]
QUERY, EMBEDDING, HEAD = "model.layers.1.self_attn.q_proj", "model.embed_tokens", "lm_head"
RANK, ALPHA = 5, 7


def factor(name, *shape):
    """With so few bits that B A is exact."""
    return np.round(20 * noise(name, *shape)) / 64


class Adapter:
    """Its tensors as peft names them, and those of the base model with it merged."""

    def __init__(self, case, **settings):
        self.case, self.tensors, self.merged = case, {}, case.tensors()
        self.config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "r": RANK,
            "lora_alpha": ALPHA,
        } | settings
        self.prefix = "base_model.model." + ("transformer." if case is GPT2 else "")
        if case is TIED:
            self.merged[f"{HEAD}.weight"] = self.merged[f"{EMBEDDING}.weight"]

    def adapt(self, *modules, rank=RANK, scale=ALPHA / RANK):
        for module in modules:
            is_turned = module in (*CONV1D, EMBEDDING)  # stored as [in, out]
            weight = self.merged[f"{module}.weight"].T if is_turned else self.merged[f"{module}.weight"]
            a, b = factor(f"{module}.A", rank, weight.shape[1]), factor(f"{module}.B", len(weight), rank)
            form = "{}.lora_embedding_{}" if module == EMBEDDING else "{}.lora_{}.weight"
            self.tensors |= {form.format(module, "A"): a, form.format(module, "B"): b}
            weight = weight + scale * b.astype(float) @ a
            if self.config.get("use_dora"):
                norms = self.tensors[f"{module}.lora_magnitude_vector"] = 1 + noise(module, len(weight)) / 2
                weight *= (norms / np.linalg.norm(weight, axis=1))[:, None]
            self.merged[f"{module}.weight"] = (weight.T if is_turned else weight).astype(np.float32)
        return self

    def retrain(self, name, saved_as=None):
        self.merged[name] = self.tensors[saved_as or name] = self.merged[name] + 0.2 * noise(
            "new", *self.merged[name].shape
        )
        return self

    def write(self, folder):
        """The folders of the base model, the adapter and the merged model."""
        base, adapter = write_model(folder / "base", self.case), folder / "adapter"
        adapter.mkdir()
        write_json(adapter / "adapter_config.json", {"base_model_name_or_path": str(base)} | self.config)
        write_tensors(
            adapter / "adapter_model.safetensors", {self.prefix + k: v for k, v in self.tensors.items()}
        )
        untied = {"tie_word_embeddings": False} if self.case is TIED else {}
        return base, adapter, write_model(folder / "merged", self.case, self.merged, **untied)


def with_patterns():
    patterns = {
        "rank_pattern": {"_proj": 1, r"\d\.self_attn.q_proj": 8},
        "alpha_pattern": {f"^{QUERY}": 3, "q_proj": 2},
    }
    adapter = Adapter(LLAMA, **patterns).adapt(QUERY, rank=8, scale=3 / 8)
    return adapter.adapt(QUERY.replace("1", "0"), rank=8, scale=2 / 8).adapt(QUERY.replace("q_", "k_"))


def with_copies_of_the_head():
    """As peft saves it with save_embedding_layers."""
    adapter = Adapter(TIED, modules_to_save=[HEAD])
    adapter.tensors[f"{HEAD}.original_module.weight"] = adapter.merged[f"{HEAD}.weight"]
    adapter.retrain(f"{HEAD}.weight").tensors[f"{HEAD}.modules_to_save.weight"] = adapter.merged[
        f"{HEAD}.weight"
    ]
    return adapter


def with_a_shared_table():
    adapter = Adapter(TIED).retrain(f"{EMBEDDING}.weight", f"{EMBEDDING}.base_layer.weight")
    adapter.merged[f"{HEAD}.weight"] = adapter.merged[f"{EMBEDDING}.weight"]
    return adapter.adapt(EMBEDDING)


def on_every_matrix(name: str) -> Adapter:
    case = FAMILY_CASES[name]
    matrices = [key for key, values in case.tensors().items() if values.ndim == 2 and ".1." in key]
    return Adapter(case).adapt(*(key.removesuffix(".weight") for key in matrices))


ADAPTERS = {
    **{name: partial(on_every_matrix, name) for name in ("neox", "opt", "neo", "phi3", "granite_tied")},
    "gpt2": lambda: Adapter(GPT2, fan_in_fan_out=True, target_modules=["c_attn", "c_proj", "c_fc"]).adapt(
        *CONV1D
    ),
    "gpt2_dora": lambda: Adapter(GPT2, fan_in_fan_out=True, use_dora=True).adapt(*CONV1D),
    "gpt2_biases": lambda: (
        Adapter(GPT2, bias="all", modules_to_save=["c_proj"])
        .adapt(CONV1D[0])
        .retrain(f"{CONV1D[0]}.bias", f"{CONV1D[0]}.base_layer.bias")
        .retrain(f"{CONV1D[1]}.weight")
        .retrain("ln_f.bias")
    ),
    "llama": lambda: Adapter(LLAMA, target_modules=r".*\.\w+_proj").adapt(*PROJECTIONS),
    "qwen3": lambda: Adapter(LLAMA_CASES["qwen3_head_dim"], target_modules="all-linear").adapt(*PROJECTIONS),
    "one_layer": lambda: Adapter(LLAMA, target_modules=["q_proj"], layers_to_transform=[1]).adapt(QUERY),
    "rslora": lambda: Adapter(LLAMA, use_rslora=True).adapt(QUERY, scale=ALPHA / RANK**0.5),
    "patterns": with_patterns,
    "tables": lambda: Adapter(LLAMA).adapt(EMBEDDING, HEAD),
    "tied_head": lambda: Adapter(TIED).adapt(HEAD),
    "copies_of_the_head": with_copies_of_the_head,
    "tied_embedding": with_a_shared_table,
    "tied_head_retrained": lambda: Adapter(TIED, modules_to_save=[HEAD]).retrain(f"{HEAD}.weight"),
}


def assert_close(found, expected):
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=TOLERANCE)
    assert found[1] == expected[1]


@pytest.mark.parametrize("name", ADAPTERS)
def test_gives_the_merged_models_results(cli, tmp_path, name):
    base, adapter, merged = ADAPTERS[name]().write(tmp_path)
    expected = score(cli, merged)
    assert abs(expected[0] - score(cli, base)[0]).max() > 100 * TOLERANCE
    assert_close(score(cli, base, "--lora", adapter), expected)


@pytest.mark.parametrize(("case", "modules"), [(GPT2, CONV1D), (LLAMA, PROJECTIONS), (TIED, [HEAD])])
def test_merges_before_quantizing(cli, tmp_path, device, case, modules):
    """At this rank and scale both sides round once, so they quantize the very same weights."""
    base, adapter, merged = Adapter(case, r=4, lora_alpha=8).adapt(*modules, rank=4, scale=2).write(tmp_path)
    flags = ("--quantize", "int8")
    assert_close(
        score(cli, base, "--lora", adapter, *flags, device=device), score(cli, merged, *flags, device=device)
    )


def test_fits_a_base_in_nanogpts_layout(cli, tmp_path):
    base, adapter, merged = ADAPTERS["gpt2_biases"]().write(tmp_path)
    write_model(base, tensors=transposed(GPT2.tensors()))
    assert_close(score(cli, base, "--lora", adapter), score(cli, merged))


def test_an_adapter_as_the_model_brings_its_base(cli, tmp_path):
    base, adapter, merged = ADAPTERS["llama"]().write(tmp_path)
    for name in (adapter, adapter / "adapter_model.safetensors"):
        assert_close(score(cli, name), score(cli, merged))
    assert cli("tokenize", adapter, "-p", "abc").stdout == "0 1 2\n"
    assert cli.json("run", adapter, "-p", "a", "-n", 1)["lora"] == str(adapter)
    assert "is an adapter too" in cli.error("inspect", adapter, "--lora", adapter, status=2)
    assert "takes no adapter" in cli.error("inspect", f"random:{base}", "--lora", adapter, status=2)
    shutil.rmtree(base)
    assert "base_model_name_or_path" in cli.error("inspect", adapter)


def test_an_adapters_own_tokenizer_comes_first(cli, tmp_path):
    base, adapter, _ = ADAPTERS["llama"]().write(tmp_path)
    write_json(adapter / "vocab.json", {"a": 7})
    shutil.copy(base / "merges.txt", adapter)
    for model in ([adapter], [base, "--lora", adapter]):
        assert cli("tokenize", *model, "-p", "a").stdout == "7\n"
        assert cli.json("run", *model, "-p", "a", "-n", 1)["prompt_tokens"] == [7]
    assert cli("tokenize", adapter, "--tokenizer", base, "-p", "a").stdout == "0\n"


def test_an_adapter_beside_whole_weights_applies_only_when_named(cli, tmp_path):
    base, adapter, merged = ADAPTERS["gpt2"]().write(tmp_path)
    shutil.copytree(adapter, base, dirs_exist_ok=True)
    np.testing.assert_allclose(score(cli, base)[0], REFERENCES["base"], rtol=0, atol=TOLERANCE)
    assert_close(score(cli, base, "--lora", base), score(cli, merged))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "IA3"}, 'peft_type: "IA3" is not supported'),
        ({"task_type": "SEQ_CLS"}, 'task_type: "SEQ_CLS"'),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights: "pissa"'),
        ({"lora_bias": True}, "lora_bias: is not supported"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication: is not supported"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens: is not supported"),
        ({"some_later_variant": {"on": 1}}, "some_later_variant: is not supported"),
        ({"r": 0}, "adapter_config.json: r:"),
        (
            {"r": 4},
            "q_proj.lora_A.weight has rank 5, but adapter_config.json's r or rank_pattern calls for 4",
        ),
        ({"rank_pattern": {"q_proj": 6}}, "calls for 6"),
        ({"alpha_pattern": {"(": 1}}, 'alpha_pattern: cannot run the regular expression "("'),
        ({"use_dora": True}, "must have a lora_magnitude_vector"),
        ({"target_modules": ["proj"]}, f"target_modules: leaves out {QUERY}"),
        ({"target_modules": "q_proj"}, "target_modules: leaves out"),
        ({"exclude_modules": ["q_proj"]}, "exclude_modules: leaves out"),
        ({"target_modules": ["q_proj"], "layers_to_transform": 0}, "layers_to_transform: leaves out"),
        ({"base_model_name_or_path": None}, "name the base model"),
        ({"base_model_name_or_path": "\x1b[2J"}, "holds a control character"),
    ],
)
def test_refuses_settings(cli, tmp_path, settings, message):
    adapter = Adapter(LLAMA).adapt(QUERY)
    adapter.config |= settings
    assert message in cli.error("inspect", adapter.write(tmp_path)[1])


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        (f"{QUERY}.lora_A.weight", ones(RANK, 25), "q_proj.lora_A.weight is 25, but the model's is 24"),
        (f"{QUERY}.lora_B.weight", ones(23, RANK), "q_proj.lora_B.weight is 23, but the model's is 24"),
        (f"{QUERY}.lora_B.weight", ones(24), "has 1 dimensions, not 2"),
        (f"{QUERY}.lora_B.weight", ones(24, RANK, dtype=np.int8), "has type I8"),
        (f"{QUERY}.lora_B.weight", np.nan * ones(24, RANK), "lora_B.weight holds a NaN"),
        (f"{QUERY}.lora_B.bias", ones(24), "lora_B.bias adapts no part of this llama model"),
        (f"{QUERY}.lora_magnitude_vector", ones(24), "only if, use_dora is true"),
        (f"{QUERY.removeprefix('model.')}.lora_A.weight", ones(RANK, 24), "repeats"),
        (
            f"{QUERY.replace('1', '2')}.lora_A.weight",
            ones(RANK, 24),
            "layers.2.self_attn.q_proj.lora_A.weight adapts no",
        ),
        (f"{HEAD}.lora_A.weight", ones(RANK, 24), "lm_head has no lora_B"),
        (f"{HEAD}.weight", ones(40, 24), "lm_head.weight is 40, but config.json's vocab_size calls for 37"),
    ],
)
def test_refuses_tensors(cli, tmp_path, name, values, message):
    adapter = Adapter(LLAMA).adapt(QUERY)
    adapter.tensors[name] = values
    assert message in cli.error("inspect", adapter.write(tmp_path)[1])


def test_refuses_an_adapter_without_safetensors(cli, tmp_path):
    _, adapter, _ = Adapter(LLAMA).write(tmp_path)
    assert "has no tensors" in cli.error("inspect", adapter)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    assert "adapter_model.bin is a PyTorch pickle" in cli.error("inspect", adapter)
