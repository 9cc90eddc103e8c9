"""A few of the other files' GPU cases on mini-infer-emulated, which runs the CUDA back end without a GPU."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import test_batch as batch
import test_checkpoints_families as families
import test_checkpoints_llama as llama
import test_checkpoints_quantized as quantized
import test_embed as embed
import test_formats as formats
import test_kv_int8 as kv_int8
import test_run as run
import test_scoring as scoring
from checkpoint_files import FAMILY_CASES, LLAMA_CASES, TEXT, TOLERANCE, score, write_model


@pytest.fixture
def emulated(cli, tiny, tmp_path):
    """In place of `cli`. The emulator has neither graphs nor cuBLAS, so it turns both off."""
    path = cli.path.with_name("mini-infer-emulated")
    if not path.is_file():
        # The emulator replaces CUDA's runtime, so one program cannot link both.
        has_cuda = "no CUDA back end" not in cli("inspect", tiny).stderr
        pytest.skip("needs a build without CUDA" if has_cuda else "this build has no emulated program")

    class Emulated(type(cli)):
        def start(self, *arguments, **options):
            return super().start(*arguments, "--graphs", "off", "--gemm", "auto", **options)

    return Emulated(path, tmp_path / "cache")


@pytest.mark.parametrize("kernels", ["fused", "unfused"])
def test_greedy_tokens(emulated, tiny, oracle, kernels):
    flags = ("--device", "cuda", "--kernels", kernels, "--dtype", "f32", "-n", 6, "--ignore-eos")
    result = emulated.json("run", tiny, "-p", run.PROMPT, *flags)
    assert result["device"].startswith("cuda")
    assert result["tokens"] == oracle.greedy(oracle.encode(run.PROMPT), 6)


def test_drawn_tokens_and_their_logprobs(emulated, tiny, oracle):
    run.test_logprobs(emulated, tiny, oracle, "cuda")


def test_a_batch_of_scored_lines(emulated, tiny, oracle):
    scoring.test_score_lines(emulated, tiny, oracle, "cuda")


def test_a_reply_in_a_format(emulated, tiny):
    formats.test_greedy_tokens_are_the_best_that_fit(emulated, tiny, "cuda")


def test_llama_family_in_f32(emulated, tmp_path):
    write_model(tmp_path, LLAMA_CASES["qwen3"])
    assert llama.error_of(emulated, tmp_path, "qwen3", device="cuda").max() < TOLERANCE


def test_llama_family_in_int8_on_tensor_cores(emulated, tmp_path):
    name = "llama_heads_of_64"
    write_model(tmp_path, LLAMA_CASES[name])
    errors = llama.error_of(emulated, tmp_path, name, "--quantize", "int8", device="cuda", dtype="f16")
    assert 0 < errors.mean() < 0.12  # the bound of test_smaller_formats_stay_close


@pytest.mark.parametrize("flags", [(), ("--chunk-tokens", 1), ("--gemm", "tiled")])
def test_4_bits_give_what_they_give_on_the_cpu(emulated, tmp_path, flags):
    write_model(tmp_path, LLAMA_CASES["llama_heads_of_64"])
    exact, _ = score(emulated, tmp_path, device="cpu")
    cpu, _ = score(emulated, tmp_path, "--quantize", "int4", device="cpu", dtype="f16")
    gpu, _ = score(emulated, tmp_path, "--quantize", "int4", *flags, device="cuda", dtype="f16")
    assert abs(gpu - cpu).mean() < abs(cpu - exact).mean() / 4


def test_an_older_cards_limits_can_be_imposed(emulated, tmp_path):
    write_model(tmp_path, LLAMA_CASES["llama_heads_of_64"])
    command = ("inspect", tmp_path, "--device", "cuda", "--dtype", "f16")
    assert "mma" in emulated(*command).stdout
    assert "mma" not in emulated(*command, env={"MINF_CUDA_CAPABILITY": 75}).stdout
    assert "must be 75 or 89" in emulated.error(*command, status=2, env={"MINF_CUDA_CAPABILITY": "7.5"})


# A parallel residual, whose second norm nothing has prepared; and a layer without RoPE after one with it.
@pytest.mark.parametrize("name", ["neox_wide", "smollm3_wide"])
def test_other_orders_of_stages_on_tensor_cores(emulated: Any, tmp_path: Path, name: str) -> None:
    write_model(tmp_path, FAMILY_CASES[name])
    errors = families.error_of(emulated, tmp_path, name, "--chunk-tokens", 80, device="cuda", dtype="f16")
    assert 0 < errors.mean() < 0.006  # the bound of test_smaller_formats_stay_close


@pytest.mark.parametrize(
    ("kernels", "chunk", "dtype"), [("fused", 0, "f16"), ("fused", 1, "f16"), ("unfused", 0, "f32")]
)
def test_gemma_with_its_window(emulated: Any, tmp_path: Path, kernels: str, chunk: int, dtype: str) -> None:
    name = "gemma_large_residual"
    write_model(tmp_path, FAMILY_CASES[name])
    flags = ("--kernels", kernels, "--gemm", "auto", "--chunk-tokens", chunk)
    errors = families.error_of(emulated, tmp_path, name, *flags, device="cuda", dtype=dtype)
    assert errors.max() < TOLERANCE if dtype == "f32" else errors.mean() < 0.006


def test_an_int8_cache(emulated: Any, tiny: Path, tmp_path: Path) -> None:
    kv_int8.test_a_few_huge_key_channels(emulated, "cuda", tmp_path, "fused", 0)
    kv_int8.test_an_odd_head_size_runs_only_on_the_cpu(emulated, "cuda", tmp_path)
    kv_int8.test_size(emulated, tiny, "cuda")


def test_keys_are_centred(emulated: Any, tmp_path: Path) -> None:
    families.test_centring_rescues_large_keys(emulated, "cuda", tmp_path)


@pytest.mark.parametrize("kernels", ["fused", "unfused"])
def test_embeddings_on_tensor_cores(emulated: Any, tmp_path: Path, kernels: str) -> None:
    model = write_model(tmp_path, LLAMA_CASES["llama_heads_of_64"])
    found = embed.embed(
        emulated, model, TEXT, "--pooling", "last", "--kernels", kernels, device="cuda", dtype="f16"
    )
    errors = np.abs(found - embed.embed(emulated, model, TEXT, "--pooling", "last"))
    assert 0 < errors.mean() < 0.003  # the bound of test_smaller_formats_differ_only_by_their_rounding


def test_a_batch_of_embeddings(emulated: Any, tmp_path: Path) -> None:
    model, texts = write_model(tmp_path), "\n".join(TEXT[:end] for end in range(1, len(TEXT)))
    command = ("embed", model, "--dtype", "f32", "--step-tokens", 16)  # more steps than are in flight
    for pooling in ("mean", "none"):
        found = [
            emulated.records(*command, "--pooling", pooling, "--device", d, stdin=texts)
            for d in ("cuda", "cpu")
        ]
        for record, expected in zip(*found, strict=True):
            np.testing.assert_allclose(record["embedding"], expected["embedding"], rtol=0, atol=TOLERANCE)


# QKV in 4 bits with negative scales, and INT8 with codes of -128, each beside a head of floats.
@pytest.mark.parametrize("name", ["gptq", "int8"])
def test_a_checkpoints_own_codes(emulated: Any, tmp_path: Path, name: str) -> None:
    errors = quantized.Copy(name).errors(emulated, tmp_path, device="cuda", dtype="f16")
    assert 0 < errors.mean() < 0.006  # the bound for f16


def test_batch_resumes(emulated, tiny, tmp_path):
    batch.test_a_gpu_repeats_the_unfinished_block(
        emulated, tiny, "cuda", tmp_path, count=4, sequences=2, tokens=2
    )
