"""Checkpoints that auto-round and compressed-tensors wrote, against transformers on what they decode."""

import json
import struct

import numpy as np
import pytest
from checkpoint_files import FIXTURES, TOLERANCE, noise, score, write_json, write_tensors, write_tokenizer

QUANTIZED = FIXTURES / "quantized"
REFERENCES = json.loads((QUANTIZED / "references.json").read_text())
DOWN = "model.layers.0.mlp.down_proj"
SIZES = {"I64": 8, "I32": 4, "F32": 4, "F16": 2, "BF16": 2, "I8": 1, "F8_E4M3": 1, "F8_E5M2": 1}


class Copy:
    """A fixture to change. A tensor is [type, its bits as unsigned integers]."""

    def __init__(self, name):
        self.name = name
        self.config = json.loads((QUANTIZED / name / "config.json").read_text())
        self.settings = self.config["quantization_config"]
        data = (QUANTIZED / name / "model.safetensors").read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        self.tensors = {}
        for key, entry in json.loads(data[8:start]).items():
            if key != "__metadata__":
                bits = np.frombuffer(
                    data[start:][slice(*entry["data_offsets"])], f"<u{SIZES[entry['dtype']]}"
                )
                self.tensors[key] = [entry["dtype"], bits.reshape(entry["shape"]).copy()]

    def ending(self, suffix):
        return [key for key in self.tensors if key.endswith(suffix)]

    def write(self, folder, shards=1):
        folder.mkdir(exist_ok=True)
        files = {key: f"part{i % shards}.safetensors" for i, key in enumerate(self.tensors)}
        for file in set(files.values()):
            header, data = {}, b""
            for key, (kind, bits) in self.tensors.items():
                if files[key] == file:
                    offsets = [len(data), len(data) + bits.nbytes]
                    header[key] = {"dtype": kind, "shape": bits.shape, "data_offsets": offsets}
                    data += bits.tobytes()
            text = json.dumps(header).encode()
            text += b" " * (1 - len(text) % 2)  # so that no word is aligned
            (folder / file).write_bytes(struct.pack("<Q", len(text)) + text + data)
        write_json(folder / "model.safetensors.index.json", {"weight_map": files})
        write_json(folder / "config.json", self.config)
        write_tokenizer(folder)
        return folder

    def errors(self, cli, folder, *flags, shards=1, **options):
        logprobs, self.notices = score(cli, self.write(folder, shards), *flags, **options)
        return np.abs(logprobs - REFERENCES[self.name])

    def refusal(self, cli, folder):
        return cli.error("inspect", self.write(folder), "--device", "cpu")


@pytest.mark.parametrize("name", REFERENCES)
def test_f32_is_the_decoded_model(cli, device, tmp_path, name):
    assert Copy(name).errors(cli, tmp_path, shards=3, device=device).max() < TOLERANCE


@pytest.mark.parametrize("name", ["fp8", "mixed"])
@pytest.mark.parametrize(("quantize", "bound"), [("none", 0.006), ("int8", 0.12)])  # as for any Llama
def test_decoding_to_smaller_formats(cli, device, tmp_path, name, quantize, bound):
    assert (
        0
        < Copy(name).errors(cli, tmp_path, "--quantize", quantize, device=device, dtype="f16").mean()
        < bound
    )


# The CPU rounds the inputs of an integer GEMM too, so the bound is INT8's.
@pytest.mark.parametrize("name", ["gptq", "gptq_gpt2", "awq", "packed_with_zeros", "int8"])
@pytest.mark.parametrize("kernels", ["fused", "unfused"])
def test_running_on_the_checkpoints_own_codes(cli, device, tmp_path, name, kernels):
    copy = Copy(name)
    assert 0 < copy.errors(cli, tmp_path, "--kernels", kernels, device=device, dtype="f16").mean() < 0.12
    assert "decoded" not in copy.notices
    model = cli.json("inspect", tmp_path, "--device", device)["model"]
    assert model["quantize"] == ("int8" if name == "int8" else "int4")
    assert {tensor["dtype"] for tensor in model["tensors"]} - {"f16", "bf16"} == {model["quantize"]}


def test_an_adapter_is_merged_into_decoded_matrices(cli, tmp_path):
    copy, adapter = Copy("awq"), tmp_path / "adapter"
    adapter.mkdir()
    write_json(
        adapter / "adapter_config.json", {"peft_type": "LORA", "r": 1, "target_modules": ["down_proj"]}
    )
    factors = {"A": noise("A", 1, 128) / 16, "B": noise("B", 64, 1) / 2}
    tensors = {f"base_model.model.{DOWN}.lora_{side}.weight": values for side, values in factors.items()}
    write_tensors(adapter / "adapter_model.safetensors", tensors)
    exact, _ = score(cli, copy.write(tmp_path / "model"), "--lora", adapter)
    merged, notices = score(cli, tmp_path / "model", "--lora", adapter, dtype="f16")
    assert np.abs(merged - exact).mean() < 0.12 < np.abs(exact - REFERENCES["awq"]).mean()
    assert "such as layers.0.mlp.down_proj.weight are decoded to f16" in notices


def test_gptqs_second_format_stores_zeros_as_they_are(cli, tmp_path):
    copy = Copy("gptq")
    for key in copy.ending("qzeros"):
        copy.tensors[key][1] += 0x11111111
    assert copy.errors(cli, tmp_path).max() > 0.1
    copy.settings["checkpoint_format"] = "gptq_v2"
    assert copy.errors(cli, tmp_path).max() < TOLERANCE


def test_what_autogptq_adds_or_leaves_out(cli, tmp_path):
    copy = Copy("gptq")
    for key in copy.ending("g_idx"):
        del copy.tensors[key]
    copy.tensors[f"{DOWN}.bias"] = ["F16", np.zeros(64, "<u2")]
    assert copy.errors(cli, tmp_path).max() < TOLERANCE
    copy.tensors[f"{DOWN}.bias"][1][5] = 1
    assert "does not call for it" in copy.refusal(cli, tmp_path)


def test_rounding_of_activations_is_noticed(cli, tmp_path):
    for name, field in (("int8", "input_activations"), ("fp8", "activation_scheme"), ("awq", None)):
        copy = Copy(name)
        copy.errors(cli, tmp_path / name)
        assert f"{field}: is not applied" in copy.notices if field else copy.notices == ""


def group(**changes):
    weights = {"num_bits": 4, "strategy": "group", "group_size": 32}
    return {"config_groups": {"g": {"weights": weights | changes}}}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        *(
            ("gptq", {"quant_method": other}, f'"{other}" is not supported')
            for other in ("bitsandbytes", "hqq")
        ),
        ("gptq", {"quant_method": None}, "quant_method"),
        ("gptq", {"quant_method": "awq"}, "scales is [2, 128], but quantization_config calls for [1, 1024]"),
        ("gptq", {"bits": 3}, "3 bits are not supported"),
        ("gptq", {"bits": 8}, "but quantization_config calls for"),
        ("gptq", {"bits": "4"}, "quantization_config.bits"),
        ("gptq", {"group_size": 0}, "group_size: must be positive"),
        ("gptq", {"group_size": 64}, "but quantization_config calls for"),
        ("gptq", {"checkpoint_format": "marlin"}, '"marlin" is not supported'),
        ("awq", {"version": "gemv"}, '"gemv" is not supported'),
        ("awq", {"quant_method": "fp8"}, "has type I32, but quantization_config calls for F8_E4M3"),
        ("fp8", {"weight_block_size": [32]}, "expected [rows, columns]"),
        ("fp8", {"weight_block_size": None}, "calls for [1, 1]"),
        ("fp8", {"fmt": "e5m2"}, '"e5m2" is not supported'),
        ("packed", group() | {"format": "nvfp4-pack-quantized"}, '"nvfp4-pack-quantized" is not supported'),
        ("packed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, '"sparse-24-bitmask" is not'),
        ("packed", {"transform_config": {"config_groups": {}}}, "transform_config: is not supported"),
        ("packed", group(strategy="tensor_group"), '"tensor_group" is not supported'),
        ("packed", group(type="float"), "4 bits are not supported"),
        ("packed", group(symmetric=False), "has no tensor with its zero points"),
        ("packed", group(actorder="group"), "has no tensor with its g_idx"),
        ("packed", {"config_groups": {}}, "has no quantization_config for weights"),
        (
            "packed_with_zeros",
            group(group_size=64),
            "is not all zeros, but quantization_config says symmetric",
        ),
    ],
)
def test_a_wrong_config_is_refused(cli, tmp_path, name, changes, message):
    copy = Copy(name)
    copy.settings.update(changes)
    assert message in copy.refusal(cli, tmp_path)


@pytest.mark.parametrize(
    ("name", "piece", "change", "message"),
    [
        ("gptq", "scales", None, "down_proj has no tensor with its scales"),
        ("gptq", "qweight", None, "down_proj has no tensor with its quantized weights"),
        ("awq", "qzeros", None, "down_proj has no tensor with its zero points"),
        ("packed", "weight_shape", None, "down_proj has no tensor with its weight_shape"),
        ("int8", "weight_scale", None, "down_proj has no tensor with its scales"),
        ("gptq", "g_idx", lambda bits: bits[::-1], "g_idx puts the inputs out of order"),
        ("gptq", "g_idx", lambda bits: bits[:-1], "g_idx is [127, 1]"),
        ("gptq", "qzeros", np.transpose, "qzeros is [8, 4]"),
        ("gptq", "scales", lambda bits: bits | 0x7C00, "scales holds a NaN"),
        ("awq", "qweight", np.ravel, "does not have a matrix's shape"),
        (
            "awq",
            "qweight",
            lambda bits: bits[:-1],
            "is 127, but config.json's intermediate_size calls for 128",
        ),
        ("packed", "weight_shape", lambda bits: bits * 2, "weight_packed is [64, 16]"),
        ("packed", "weight_shape", lambda bits: bits << 40, "does not have a matrix's shape"),
        ("fp8", "weight", lambda bits: bits | 0x7F, "down_proj.weight holds a NaN"),
    ],
)
def test_damaged_tensors_are_refused(cli, tmp_path, name, piece, change, message):
    copy = Copy(name)
    kind, bits = copy.tensors.pop(f"{DOWN}.{piece}")
    if change:
        copy.tensors[f"{DOWN}.{piece}"] = [kind, change(bits)]
    assert message in copy.refusal(cli, tmp_path)
