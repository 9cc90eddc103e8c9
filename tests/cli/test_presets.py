"""Decoding at the presets' real sizes, where a GPU runs the products that were built for just those sizes."""

import pytest

PRESETS = ["gpt2", "gpt2-xl", "smollm2-135m", "qwen2.5-0.5b", "qwen3-0.6b", "llama-3.2-1b"]
# Sequences drop out one by one, so a run passes through every batch size from 64 to 1.
LINES = "".join(f"{i} " + "and so on, " + "x y " * (i // 2) + "z" * (i % 2) + "\n" for i in range(64))


@pytest.mark.parametrize("quantize", ["none", "int8"])
@pytest.mark.parametrize("preset", PRESETS)
def test_decoding_agrees_with_prefill_on_cuda_cores(cli, cuda, tiny, preset, quantize):
    def logprobs(*flags):
        model = (f"random:{preset}", "--tokenizer", tiny, "--device", cuda, "--quantize", quantize)
        records = cli.records("score", *model, "-f", "-", "--per-token", "--window", 256, *flags, stdin=LINES)
        return [token["logprob"] for record in records for token in record["tokens"][1:]]

    expected = logprobs("--gemm", "tiled")
    decoded = logprobs("--chunk-tokens", 1, "--sequences", 64, "--step-tokens", 64)
    assert max(expected) - min(expected) > 1
    assert decoded == pytest.approx(expected, abs=0.01 if preset.startswith("gpt2") else 0.08)
