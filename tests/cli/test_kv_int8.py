"""--kv-dtype int8: its size, and what it costs in accuracy."""

from pathlib import Path
from typing import Any

import pytest
import test_checkpoints_families as families
import test_checkpoints_llama as llama
from checkpoint_files import FAMILY_CASES, LLAMA_CASES, LONG_TEXT, score, write_model
from cli_oracle import PASSAGE

INT8 = ("--kv-dtype", "int8")


def write_huge_key_channels(folder: Path) -> None:
    """Two of RoPE's pairs are 40 times larger in the keys and smaller in the queries, so no score moves."""
    tensors = LLAMA_CASES["qwen3"].tensors()
    for name, gains in tensors.items():
        if name.endswith(("k_norm.weight", "q_norm.weight")):
            gains[[50, 61, 114, 125]] *= 40 if "k_norm" in name else 1 / 40
    write_model(folder, LLAMA_CASES["qwen3"], tensors)


@pytest.mark.parametrize("kernels", ["fused", "unfused"])
@pytest.mark.parametrize("chunk", [0, 1])
def test_a_few_huge_key_channels(cli: Any, device: str, tmp_path: Path, kernels: str, chunk: int) -> None:
    write_huge_key_channels(tmp_path)
    flags = ("--kernels", kernels, "--chunk-tokens", chunk)
    errors = llama.error_of(cli, tmp_path, "qwen3", *INT8, *flags, device=device, dtype="f16")
    assert 0.001 < errors.mean() < 0.05  # without the Hadamard matrix it is 0.19


@pytest.mark.parametrize("name", ["smollm3_wide", "qwen3_window", "gemma_wide"])
def test_other_families(cli: Any, device: str, tmp_path: Path, name: str) -> None:
    write_model(tmp_path, FAMILY_CASES[name])
    for chunk in (0, 1):
        errors = families.error_of(cli, tmp_path, name, *INT8, "--chunk-tokens", chunk, device=device)
        assert 1e-4 < errors.mean() < 0.02


def test_pythias_family_gets_a_notice(cli: Any, tmp_path: Path) -> None:
    write_model(tmp_path, FAMILY_CASES["neox_wide"])
    logprobs, notices = score(cli, tmp_path, *INT8, text=LONG_TEXT)
    assert "kv-dtype int8 can cost gpt_neox models much accuracy" in notices
    assert abs(logprobs - families.REFERENCES["neox_wide"]).mean() < 0.02


def test_an_odd_head_size_runs_only_on_the_cpu(cli: Any, device: str, tmp_path: Path) -> None:
    write_model(tmp_path, LLAMA_CASES["llama_head_dim"])
    if device == "cpu":
        assert 1e-4 < llama.error_of(cli, tmp_path, "llama_head_dim", *INT8).mean() < 0.02
    else:
        message = cli.error("run", tmp_path, "-p", "a", "--device", device, *INT8)
        assert (
            "kv-dtype int8 on a GPU needs a head size that is a multiple of 16, up to 256, and not 10"
            in message
        )


def test_size(cli: Any, tiny: Path, device: str) -> None:
    plain, small = (cli.json("inspect", tiny, "--device", device, *flags)["engine"] for flags in ((), INT8))
    assert (plain["kv_dtype"], small["kv_dtype"]) == ("f16", "int8")
    assert (
        small["kv_bytes"] == small["kv_bytes_per_token"] * plain["cache_tokens"] <= 0.54 * plain["kv_bytes"]
    )


@pytest.mark.parametrize("command", ["run", "chat", "batch", "perplexity", "score", "embed"])
def test_a_report_names_the_cache_and_the_mode(cli: Any, tiny: Path, command: str) -> None:
    flags: tuple[object, ...] = ("-n", 1) if command in ("run", "chat", "batch") else ()
    if command == "chat":
        flags += ("--chat-template", "tests/server/chat_template.jinja")
    for more in ((), (*INT8, "--deterministic")):
        result = cli(command, tiny, *flags, *more, stdin="She was")
        report = result.stdout + result.stderr
        assert ("; int8 KV cache" in report, "; deterministic" in report) == (bool(more), bool(more))


def test_the_json_names_them_too(cli: Any, tiny: Path) -> None:
    setup = cli.json("run", tiny, "-p", "a", "-n", 1, *INT8, "--deterministic", "--speculate", 3)
    assert [setup[key] for key in ("kv_dtype", "deterministic", "speculate")] == ["int8", "on", "3"]


def test_memory_holds_more_tokens(cli: Any, tiny: Path) -> None:
    flags = ("--device", "cpu", "--cache-sizing", "memory", "--sequences", 2048)
    plain, small = (cli.json("inspect", tiny, *flags, *more)["engine"] for more in ((), INT8))
    assert small["cache_tokens"] > 1.85 * plain["cache_tokens"]
    assert small["kv_bytes"] == pytest.approx(plain["kv_bytes"], rel=0.001)


def test_the_reference_of_bench_keeps_an_f32_cache(cli: Any, tiny: Path, device: str) -> None:
    flags = ("--kernels", "fused", "--dtype", "f32", "--kv-dtype", "int8,auto", "--device", device)
    brief = ("--prompt-tokens", 4, "-n", 1, "--repeats", 1, "--quality-tokens", 80)
    small, exact = cli.json("bench", tiny, *flags, *brief, "--quality", "-", stdin=PASSAGE)["results"]
    assert (small["label"], small["kv_dtype"], exact["kv_dtype"]) == ("kv-dtype int8", "int8", "f32")
    assert exact["mean_kl"] == 0
    assert 1e-7 < small["mean_kl"] < 0.0005
