"""Writes the models of tests/fixtures/checkpoints in the forms that people have, and scores them."""

import json
import struct
import sys
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/checkpoints"
sys.path.insert(0, str(FIXTURES))

from checkpoint_cases import ALPHABET, CASES, END_OF_TEXT, TEXT, Case, noise  # noqa: E402
from family_cases import FAMILY_CASES, YARN, longrope  # noqa: E402
from llama_cases import LLAMA3, LLAMA_CASES, LONG_TEXT, LlamaCase  # noqa: E402

__all__ = [
    "ALPHABET",
    "CASES",
    "END_OF_TEXT",
    "FAMILY_CASES",
    "LLAMA3",
    "LLAMA_CASES",
    "LONG_TEXT",
    "TEXT",
    "YARN",
    "Case",
    "LlamaCase",
    "longrope",
    "noise",
]

REFERENCES = {
    name: np.array(row) for name, row in json.loads((FIXTURES / "references.json").read_text()).items()
}
# In f32. It has to tell erf from tanh GELU, which differ by 1.4e-3 here.
TOLERANCE = 3e-4
BASE = CASES["base"]
MATRICES = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
TYPE_NAMES = {
    "float32": "F32",
    "float16": "F16",
    "float64": "F64",
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
}


def encode(values, dtype):
    if values.dtype != np.float32 or dtype == "F32":
        return TYPE_NAMES[values.dtype.name], values.tobytes()
    if dtype == "F16":
        return dtype, values.astype(np.float16).tobytes()
    return dtype, (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()


def write_tensors(path, tensors, dtype="F32"):
    """Stores float32 arrays as `dtype`. The data starts at an odd offset, which the format allows."""
    header, data = {}, b""
    for name, values in tensors.items():
        type_name, encoded = encode(values, dtype)
        offsets = [len(data), len(data) + len(encoded)]
        header[name] = {"dtype": type_name, "shape": values.shape, "data_offsets": offsets}
        data += encoded
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_tokenizer(folder):
    write_json(folder / "vocab.json", {token: i for i, token in enumerate([*ALPHABET, "<|endoftext|>"])})
    (folder / "merges.txt").write_text("#version: 0.2\n")


def write_model(folder, case=BASE, tensors=None, **changes):
    folder.mkdir(exist_ok=True)
    write_tensors(folder / "model.safetensors", case.tensors() if tensors is None else tensors, case.dtype)
    write_json(folder / "config.json", case.config() | changes)
    write_tokenizer(folder)
    return folder


def write_shards(folder, names, tensors=None, extra=None):
    """Replaces model.safetensors with shards that take the tensors in turn. `extra` goes into the map."""
    (write_model(folder) / "model.safetensors").unlink()
    items, weight_map = list((tensors or BASE.tensors()).items()), {}
    for i, name in enumerate(names):
        shard = dict(items[i :: len(names)])
        write_tensors(folder / name, shard)
        weight_map |= dict.fromkeys(shard, name)
    write_json(
        folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map | (extra or {})}
    )
    return folder


def transposed(tensors):
    """As nanoGPT holds them: [out, in]."""
    return {name: np.ascontiguousarray(v.T) if name.endswith(MATRICES) else v for name, v in tensors.items()}


def score(cli, model, *flags, device="cpu", dtype="f32", text=TEXT):
    """The log-probabilities of the text's tokens after the first, and the notices."""
    result = cli("score", model, "--per-token", "--device", device, "--dtype", dtype, *flags, stdin=text)
    logprobs = [token["logprob"] for token in json.loads(result.stdout)["tokens"][1:]]
    *notices, _summary = result.stderr.splitlines()
    return np.array(logprobs, float), "\n".join(notices)


def check(cli, model, reference, *flags, device="cpu"):
    """Compares with transformers' result for that case, and returns the notices."""
    logprobs, notices = score(cli, model, *flags, device=device)
    np.testing.assert_allclose(logprobs, REFERENCES[reference], rtol=0, atol=TOLERANCE)
    return notices
