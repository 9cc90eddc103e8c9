#!/usr/bin/env python3
"""Converts a nanoGPT ckpt.pt or a transformers pytorch_model.bin to a folder that mini-infer loads.

Needs torch and safetensors. The pickle is read with weights_only, which runs no code from it.
"""

import argparse
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
)
MATRICES = ("attn.c_attn.weight", "attn.c_proj.weight", "mlp.c_fc.weight", "mlp.c_proj.weight")
NANOGPT_SIZES = {
    "n_layer": "n_layer",
    "n_head": "n_head",
    "n_embd": "n_embd",
    "block_size": "n_positions",
    "vocab_size": "vocab_size",
}
GPT2_END_OF_TEXT = 50256

Tensors = dict[str, Any]


class ConversionError(Exception):
    """Names the file and the remedy."""


def read_pickle(path: Path) -> Any:
    if torch.__version__ < "2.6":
        raise ConversionError("weights_only loading is not safe before torch 2.6; upgrade torch")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise ConversionError(f"{path}: is a Git LFS pointer; run `git lfs pull`")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if start.startswith(b"\x80"):
            raise ConversionError(
                f"{path}: has the format from before PyTorch 1.6, and this torch will not read it safely; "
                "if you trust the file, load it yourself and torch.save its state dict again"
            ) from error
        raise ConversionError(
            f"{path}: is no pickle of plain tensors; if it holds a whole model, save its state_dict() instead"
        ) from error
    except Exception as error:  # what torch raises for a damaged file depends on where the damage is
        raise ConversionError(f"{path}: is damaged, cut off or no PyTorch file: {error!r}") from error


def own_tensors(state: Any, path: Path) -> Tensors:
    """Copies, since safetensors takes no shared storage. A head that is the embedding is left out."""
    if not isinstance(state, dict) or not state or not all(map(torch.is_tensor, state.values())):
        raise ConversionError(f"{path}: is neither a state dict nor a nanoGPT checkpoint with model_args")
    tensors = {name.removeprefix("module.").removeprefix("_orig_mod."): t for name, t in state.items()}
    head = tensors.get("lm_head.weight")
    if head is not None and sum(t.data_ptr() == head.data_ptr() for t in tensors.values()) > 1:
        del tensors["lm_head.weight"]
    return {name: t.detach().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}


def from_nanogpt(checkpoint: dict[str, Any], path: Path, activation: str) -> tuple[Tensors, dict[str, Any]]:
    tensors = own_tensors(checkpoint.get("model"), path)
    sizes = checkpoint["model_args"]
    if missing := [name for name in NANOGPT_SIZES if sizes.get(name) is None]:
        raise ConversionError(f"{path}: model_args lacks {', '.join(missing)}")
    end_of_text = GPT2_END_OF_TEXT if sizes["vocab_size"] > GPT2_END_OF_TEXT else None
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        **{theirs: sizes[ours] for ours, theirs in NANOGPT_SIZES.items()},
        "activation_function": activation,
        "tie_word_embeddings": "lm_head.weight" not in tensors,
        "bos_token_id": end_of_text,
        "eos_token_id": end_of_text,
    }
    # From [out, in] to [in, out], so that transformers reads the result too.
    return {n: t.T.contiguous() if n.endswith(MATRICES) else t for n, t in tensors.items()}, config


def copy_present(names: tuple[str, ...], source: Path, folder: Path) -> None:
    for name in names:
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)


def write_folder(path: Path, folder: Path, activation: str | None) -> None:
    checkpoint = read_pickle(path)
    if isinstance(checkpoint, dict) and isinstance(checkpoint.get("model_args"), dict):
        tensors, config = from_nanogpt(checkpoint, path, activation or "gelu")
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    else:
        tensors = own_tensors(checkpoint, path)
        if not (path.parent / "config.json").is_file():
            raise ConversionError(f"{path}: has no config.json beside it; put the model's there")
        if (path.parent / "pytorch_model.bin.index.json").is_file():
            raise ConversionError(f"{path}: is one shard; load the model in transformers and save_pretrained")
        if activation:
            raise ConversionError("--activation is for nanoGPT checkpoints; here config.json decides")
        copy_present(("config.json", "generation_config.json"), path.parent, folder)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    shutil.copymode(folder / "config.json", folder / "model.safetensors")
    copy_present(TOKENIZER_FILES, path.parent, folder)


def convert(path: Path, folder: Path, activation: str | None) -> None:
    """The folder appears complete or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConversionError(f"{folder}: exists; name a new or empty folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / "draft"
        draft.mkdir()
        write_folder(path, draft, activation)
        draft.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("file", type=Path, help="ckpt.pt, or pytorch_model.bin beside its config.json")
    parser.add_argument("folder", type=Path, help="a new folder for the result")
    parser.add_argument(
        "--activation",
        choices=("gelu", "gelu_new"),
        help="nanoGPT does not record it: gelu (default) if model.py has nn.GELU(), gelu_new if new_gelu",
    )
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    try:
        convert(arguments.file, folder, arguments.activation)
    except (ConversionError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"wrote {folder}")
    if not any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json")):
        print("It has no tokenizer. For GPT-2's, run it with --tokenizer openai-community/gpt2")


if __name__ == "__main__":
    main()
