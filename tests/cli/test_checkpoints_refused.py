"""Checkpoints that cannot run correctly are refused, with the file, the field and the remedy."""

import io
import pickle
import shlex
import zipfile

import numpy as np
import pytest
from checkpoint_files import (
    BASE,
    CASES,
    transposed,
    write_json,
    write_model,
    write_shards,
    write_tensors,
)

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 548105171\n"
ONES = np.ones(8, np.float32)


def refusal(cli, model, *flags, device="cpu"):
    return cli.error("run", model, "-p", "a", "-n", 1, "--device", device, *flags)


def zip_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


WRONG_FILES = {
    "lfs": (LFS_POINTER, "is a Git LFS pointer, not the weights; run `git lfs pull`"),
    "html": (b"<!doctype html>\n<html></html>", "is an HTML page"),
    "html_after_blanks": (b"\xef\xbb\xbf\r\n  <html>  </html>", "is an HTML page"),
    "json": (b'{"error": "Entry not found"}', "is JSON, not the weights"),
    "zip": (zip_archive(), "is a zip archive, probably a PyTorch pickle; convert it with"),
    "pickle": (pickle.dumps({"weight": [1.0]}, protocol=2), "is a PyTorch pickle; convert it with"),
    "newer_pickle": (pickle.dumps({"weight": [1.0]}, protocol=4), "is a PyTorch pickle; convert it with"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(32), "is a GGUF file"),
    "empty": (b"", "the file is cut off"),
    "zeros": (bytes(4096), "is not a safetensors file"),
    "text": (b"Entry not found", "is not a safetensors file"),
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_says_what_a_wrong_file_is(cli, tmp_path, kind):
    content, message = WRONG_FILES[kind]
    (write_model(tmp_path) / "model.safetensors").write_bytes(content)
    assert f"model.safetensors: {message}" in refusal(cli, tmp_path)


@pytest.mark.parametrize("folder", ["plain", "Ada's $model", "-old"])
def test_a_pickle_gets_the_command_that_converts_it(cli, tmp_path, folder):
    file = tmp_path / folder / "pytorch_model.bin"
    file.parent.mkdir()
    file.write_bytes(zip_archive())
    for model in (folder, f"{folder}/{file.name}"):
        command = cli.error("inspect", "--device", "cpu", "--", model, cwd=tmp_path).split("`")[1]
        *script, path, _converted = shlex.split(command)
        assert script == ["python3", "tools/convert_checkpoint.py"]
        assert tmp_path / path == file
        assert not path.startswith("-")


def test_a_cut_off_download(cli, tmp_path):
    file = write_model(tmp_path) / "model.safetensors"
    whole = file.read_bytes()
    file.write_bytes(whole[:5000])
    assert f"cut off: expected {len(whole)} bytes, found 5000; download it again" in refusal(cli, tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "has no model.safetensors or model.safetensors.index.json"),
        (
            ["training_args.bin", "pytorch_model.bin", "optimizer.pt"],
            "pytorch_model.bin is a PyTorch pickle; convert",
        ),
        (["ckpt.pt"], "ckpt.pt is a PyTorch pickle; convert"),
        (["gpt2.Q8_0.gguf"], "gpt2.Q8_0.gguf is a GGUF file"),
        (["tf_model.h5"], "is a TensorFlow checkpoint"),
        (["weights.safetensors"], "weights.safetensors is there: name that file"),
    ],
)
def test_says_what_a_folder_holds_instead(cli, tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_bytes(b"x")
    assert message in refusal(cli, tmp_path)


def test_a_broken_link(cli, tmp_path):
    (tmp_path / "model.safetensors").symlink_to("gone")
    assert "model.safetensors is a broken link" in refusal(cli, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model_type": "gemma"},
            'config.json: model_type: "gemma" is not supported; supported model types: gpt2',
        ),
        ({"model_type": "\x1b[2J"}, '"?[2J" is not supported'),
        ({"model_type": None, "architectures": ["BertModel"]}, 'architectures: "BertModel" is not supported'),
        ({"model_type": None}, "model_type: is missing; set it to one of: gpt2"),
        ({"quantization_config": {"bits": 4}}, "quantization_config.quant_method"),
        (
            {"add_cross_attention": True},
            "add_cross_attention: this is the decoder of an encoder-decoder model",
        ),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads: pruned heads are not supported"),
        (
            {"activation_function": "mish"},
            'activation_function: "mish" is not supported; supported: gelu_new',
        ),
        ({"n_layer": 1}, "but config.json's n_layer is 1"),
        ({"n_layer": 3}, "has 2 layers, but config.json's n_layer is 3"),
        ({"n_layer": 1025}, "n_layer: is 1025, but must be at most 1024"),
        ({"vocab_size": 38}, "tensor wte.weight is 37, but config.json's vocab_size calls for 38"),
        ({"n_positions": 1024}, "tensor wpe.weight is 24, but config.json's n_positions calls for 1024"),
        ({"n_embd": 16}, "is 8, but config.json's n_embd calls for 16"),
        ({"n_inner": 16}, "is 32, but config.json's n_inner calls for 16"),
        ({"n_head": 3}, "n_head: 3 does not divide n_embd, 8"),
        ({"n_head": 0}, "n_head: is 0, but must be at least 1"),
        ({"n_head": "2"}, "n_head: expected an integer, found a string"),
        ({"num_attention_heads": 4}, "n_head: is 2, but its alias num_attention_heads is 4"),
        ({"layer_norm_epsilon": -1}, "layer_norm_epsilon: must fit a float and not be negative"),
        ({"scale_attn_weights": "false"}, "scale_attn_weights: expected true or false"),
        ({"eos_token_id": [1, "2"]}, "eos_token_id[1]: expected an integer"),
        ({"eos_token_id": list(range(17))}, "eos_token_id: lists more than the limit of 16"),
        (
            {"tie_word_embeddings": False},
            "lm_head.weight is missing, though config.json's tie_word_embeddings is false",
        ),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_configs(cli, tmp_path, changes, message):
    assert message in refusal(cli, write_model(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", LFS_POINTER, "config.json: is a Git LFS pointer"),
        ("config.json", b"[]", "config.json: expected an object, found a list"),
        ("generation_config.json", b'{"eos', "generation_config.json: invalid JSON at line 1"),
    ],
    ids=["missing", "lfs", "list", "cut"],
)
def test_config_files(cli, tmp_path, name, content, message):
    file = write_model(tmp_path) / name
    if content:
        file.write_bytes(content)
    else:
        file.unlink()
    assert message in refusal(cli, tmp_path)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("h.1.mlp.c_fc.weight", None, "tensor h.1.mlp.c_fc.weight is missing"),
        ("wte.weight", None, "tensor wte.weight is missing"),
        ("h.0.attn.c_attn.bias", None, "h.0.attn.c_attn.bias is missing, though other biases are there"),
        ("ln_f.bias", None, "ln_f.bias is missing, though other biases are there"),
        ("lm_head.bias", ONES, "tensor lm_head.bias is no part of a gpt2 language model"),
        ("score.weight", ONES, "tensor score.weight is no part of"),
        ("h.0.crossattention.bias", ONES, "is no part of"),
        ("h.99999999999.ln_1.bias", ONES, "is no part of"),
        ("\x1b[2J", ONES, "tensor ?[2J is no part of"),
        ("transformer.ln_f.bias", ONES, "tensor transformer.ln_f.bias repeats ln_f.bias"),
        ("h.0.attn.c_attn.lora_A.weight", ONES, "belongs to a LoRA adapter"),
        ("h.0.attn.c_attn.qweight", ONES, "belongs to a quantized checkpoint"),
        ("h.0.attn.c_proj.weight", np.ones((8, 8), np.int8), "config.json has no quantization_config"),
        ("ln_f.weight", np.ones(8), "has type F64; save it as F32, F16 or BF16"),
        ("ln_f.weight", ONES[None], "tensor ln_f.weight has 2 dimensions, not 1"),
        ("h.1.mlp.c_fc.weight", transposed(BASE.tensors())["h.1.mlp.c_fc.weight"], "n_embd calls for 8"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_tensors(cli, tmp_path, name, values, message):
    tensors = {key: v for key, v in (BASE.tensors() | {name: values}).items() if v is not None}
    error = refusal(cli, write_model(tmp_path, tensors=tensors))
    assert "model.safetensors: " in error
    assert message in error


@pytest.mark.parametrize("flags", [("--dtype", "f32"), ("--quantize", "int8")], ids=["f32", "int8"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("wte.weight", np.nan),
        ("wpe.weight", np.inf),
        ("h.1.mlp.c_proj.weight", np.nan),
        ("ln_f.bias", -np.inf),
    ],
)
def test_weights_that_are_not_finite(cli, device, tmp_path, name, value, flags):
    tensors = CASES["padded"].tensors()
    tensors[name].flat[-1] = value
    error = refusal(cli, write_model(tmp_path, CASES["padded"], tensors), *flags, device=device)
    assert f"model.safetensors: tensor {name} holds a NaN or an infinity" in error


def test_a_weight_too_large_for_f16(cli, device, tmp_path):
    tensors = BASE.tensors()
    tensors["h.0.mlp.c_fc.weight"][0, 0] = 1e5
    error = refusal(cli, write_model(tmp_path, tensors=tensors), "--dtype", "f16", device=device)
    assert "too large for f16; load it with dtype f32" in error


def test_a_missing_shard(cli, tmp_path):
    (write_shards(tmp_path, ["a.safetensors", "b.safetensors"]) / "b.safetensors").unlink()
    assert "index.json: shard b.safetensors is missing" in refusal(cli, tmp_path)


def test_a_tensor_in_two_shards(cli, tmp_path):
    write_tensors(write_shards(tmp_path, ["a"], extra={"x": "b"}) / "b", {"ln_f.bias": ONES})
    assert "tensor ln_f.bias repeats ln_f.bias" in refusal(cli, tmp_path)


@pytest.mark.parametrize("name", ["../a", "/a", "sub/a", "..", "", "a\n"])
def test_shards_have_plain_names(cli, tmp_path, name):
    error = refusal(cli, write_shards(tmp_path, ["a"], extra={"x": name}))
    assert "index.json: weight_map.x: " in error
    assert "is not a plain file name" in error


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({}, "weight_map: expected an object"),
        ({"weight_map": {}}, "weight_map: is empty"),
        ({"weight_map": {str(i): str(i) for i in range(1025)}}, "more than the limit of 1024 shards"),
    ],
)
def test_indexes(cli, tmp_path, index, message):
    write_json(tmp_path / "model.safetensors.index.json", index)
    assert message in refusal(cli, tmp_path)
