"""Writes a GPT-2 or Llama checkpoint as a GGUF file without a tokenizer, for llama.cpp in cpu_peers.py."""

import json
from pathlib import Path
from typing import Any


def gpt2_fields(config: dict[str, Any]) -> dict[str, float]:
    return {
        "context_length": config["n_positions"],
        "embedding_length": config["n_embd"],
        "feed_forward_length": config.get("n_inner") or 4 * config["n_embd"],
        "block_count": config["n_layer"],
        "head_count": config["n_head"],
        "layer_norm_eps": config["layer_norm_epsilon"],
    }


def llama_fields(config: dict[str, Any]) -> dict[str, float]:
    return {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "head_count": config["num_attention_heads"],
        "head_count_kv": config["num_key_value_heads"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "rope_freq_base": config["rope_theta"],
    }


def read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((folder / "config.json").read_text())
    plain_llama = (
        config.get("model_type") == "llama" and "rope_theta" in config and not config.get("rope_scaling")
    )
    if config.get("model_type") != "gpt2" and not plain_llama:
        raise SystemExit(f"{folder} holds neither GPT-2 nor a Llama model with plain RoPE, such as SmolLM2")
    return config


def convert_to_gguf(folder: Path, path: Path, format_name: str) -> None:
    """Every matrix goes into the format, the tied embedding too, as mini-infer's do."""
    import gguf
    from safetensors.torch import load_file

    config = read_config(folder)
    family = config["model_type"]
    fields = gpt2_fields(config) if family == "gpt2" else llama_fields(config)
    stored = gguf.GGMLQuantizationType[format_name]
    writer = gguf.GGUFWriter(path, family)
    for field, value in {**fields, "vocab_size": config["vocab_size"], "tokenizer_model": "none"}.items():
        getattr(writer, "add_" + field)(value)
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH[family.upper()], int(fields["block_count"]))
    for name, loaded in load_file(folder / "model.safetensors").items():
        module, _, part = name.removeprefix("transformer.").rpartition(".")
        if module.endswith(".attn"):  # GPT-2's causal mask
            continue
        tensor = loaded.float().numpy()
        target = f"{renamed['transformer.' + module if family == 'gpt2' else module]}.{part}"
        if module.endswith(("q_proj", "k_proj")):  # llama.cpp's RoPE turns neighbours
            heads = int(fields["head_count" if module.endswith("q_proj") else "head_count_kv"])
            tensor = tensor.reshape(heads, 2, -1, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 2 and module != "wpe":
            matrix = tensor.T.copy() if module.startswith("h.") else tensor
            writer.add_tensor(target, gguf.quantize(matrix, stored), raw_dtype=stored)
        else:
            writer.add_tensor(target, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
