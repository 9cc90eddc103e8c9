"""tools/convert_checkpoint.py, on pickles laid out as nanoGPT and transformers save them."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import pytest
from checkpoint_files import (
    BASE,
    CASES,
    FAMILY_CASES,
    TOLERANCE,
    check,
    transposed,
    write_model,
    write_tokenizer,
)
from test_checkpoints_families import error_of

torch = pytest.importorskip("torch", reason="needs torch")
pytest.importorskip("safetensors", reason="needs torch and safetensors")

SIZES = {"n_layer": 2, "n_head": 2, "n_embd": 8, "block_size": 24, "vocab_size": 37, "dropout": 0.0}


@pytest.fixture
def convert(monkeypatch):
    """Runs the script in this process, which has already paid for importing torch."""
    path = Path(__file__).resolve().parents[2] / "tools/convert_checkpoint.py"
    spec = importlib.util.spec_from_file_location("convert_checkpoint", path)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [str(word) for word in (path, *arguments)])
        script.main()

    return run


def state_dict(tensors, prefix=""):
    state = {f"{prefix}transformer.{name}": torch.from_numpy(values) for name, values in tensors.items()}
    head = state.pop(f"{prefix}transformer.lm_head.weight", state[f"{prefix}transformer.wte.weight"])
    return state | {f"{prefix}lm_head.weight": head}


@pytest.mark.parametrize(
    ("name", "flags"),
    [("gelu", ()), ("no_biases", ("--activation", "gelu_new")), ("untied", ("--activation", "gelu_new"))],
)
def test_nanogpt(cli, convert, tmp_path, name, flags):
    state = state_dict(transposed(CASES[name].tensors()), "_orig_mod.")
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).state_dict()
    checkpoint = {
        "model": state,
        "optimizer": optimizer,
        "model_args": SIZES,
        "best_val_loss": torch.ones(()),
    }
    torch.save(checkpoint, tmp_path / "ckpt.pt")
    convert(tmp_path / "ckpt.pt", tmp_path / "out", *flags)
    write_tokenizer(tmp_path)
    check(cli, tmp_path / "out", name, "--tokenizer", tmp_path)


def test_pytorch_model_bin(cli, convert, tmp_path):
    (write_model(tmp_path) / "model.safetensors").unlink()
    state = state_dict(BASE.tensors()) | {"transformer.h.0.attn.bias": torch.ones(1, 1, 24, 24).tril().bool()}
    torch.save(state, tmp_path / "pytorch_model.bin")
    assert "convert_checkpoint.py" in cli.error("inspect", tmp_path / "pytorch_model.bin", "--device", "cpu")
    convert(tmp_path / "pytorch_model.bin", tmp_path / "out")
    check(cli, tmp_path / "out", "base")


@pytest.mark.parametrize(
    ("name", "embedding"), [("neox", None), ("opt", "model.decoder.embed_tokens"), ("neo", "transformer.wte")]
)
def test_other_families(cli: Any, convert: Any, tmp_path: Path, name: str, embedding: str | None) -> None:
    (write_model(tmp_path, FAMILY_CASES[name]) / "model.safetensors").unlink()
    state = {key: torch.from_numpy(values) for key, values in FAMILY_CASES[name].tensors().items()}
    tied = {"lm_head.weight": state[f"{embedding}.weight"]} if embedding else {}
    torch.save(state | tied, tmp_path / "pytorch_model.bin")
    convert(tmp_path / "pytorch_model.bin", tmp_path / "out")
    assert b"lm_head" not in (tmp_path / "out/model.safetensors").read_bytes()
    assert error_of(cli, tmp_path / "out", name).max() < TOLERANCE


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("zipped", "message"), [(True, "no pickle of plain tensors"), (False, "before PyTorch")]
)
def test_runs_no_code_from_the_pickle(convert, tmp_path, zipped, message):
    torch.save(
        {"model": MakesFolder(tmp_path / "made")}, tmp_path / "ckpt.pt", _use_new_zipfile_serialization=zipped
    )
    with pytest.raises(SystemExit, match=message):
        convert(tmp_path / "ckpt.pt", tmp_path / "out")
    assert os.listdir(tmp_path) == ["ckpt.pt"]


def test_refuses_without_writing(convert, tmp_path):
    file = tmp_path / "pytorch_model.bin"
    torch.save(state_dict(BASE.tensors()), file)
    with pytest.raises(SystemExit, match="exists; name a new or empty folder"):
        convert(file, tmp_path)
    with pytest.raises(SystemExit, match=r"has no config\.json beside it"):
        convert(file, tmp_path / "out")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(SystemExit, match="damaged, cut off"):
        convert(file, tmp_path / "out")
    assert os.listdir(tmp_path) == [file.name]
