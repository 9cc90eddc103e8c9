"""Models with random weights: the presets, and any config.json."""

import json

import pytest

PRESETS = ["gpt2", "gpt2-xl", "pythia-160m", "smollm2-135m", "qwen2.5-0.5b", "qwen3-0.6b", "llama-3.2-1b"]
PRESETS += ["gemma-3-1b"]
# Its 26 layers of random weights magnify rounding 50 times as much as the others' do, so two stand for them.
SHALLOW_GEMMA = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 2,
    "hidden_size": 1152,
    "intermediate_size": 6912,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 262144,
    "sliding_window": 512,
    "sliding_window_pattern": 2,
    "torch_dtype": "bfloat16",
}
# Sequences drop out one by one, so a run passes through every batch size from 64 to 1.
LINES = "".join(f"{i} " + "and so on, " + "x y " * (i // 2) + "z" * (i % 2) + "\n" for i in range(64))


# At these sizes a GPU runs GEMMs that were built for just them.
@pytest.mark.parametrize("quantize", ["none", "int8"])
@pytest.mark.parametrize("preset", PRESETS)
def test_decoding_agrees_with_prefill_on_cuda_cores(cli, cuda, tiny, tmp_path, preset, quantize):
    (tmp_path / "config.json").write_text(json.dumps(SHALLOW_GEMMA))
    name = tmp_path if preset == "gemma-3-1b" else preset

    def logprobs(*flags):
        model = (f"random:{name}", "--tokenizer", tiny, "--device", cuda, "--quantize", quantize)
        records = cli.records("score", *model, "-f", "-", "--per-token", "--window", 256, *flags, stdin=LINES)
        return [token["logprob"] for record in records for token in record["tokens"][1:]]

    expected = logprobs("--gemm", "tiled")
    decoded = logprobs("--chunk-tokens", 1, "--sequences", 64, "--step-tokens", 64)
    assert max(expected) - min(expected) > 1
    assert decoded == pytest.approx(expected, abs=0.01 if preset.startswith(("gpt2", "pythia")) else 0.08)


def write_config(folder, tiny, **changes):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | changes))


def test_a_config_is_timed_without_its_weights(cli, device, tiny, tmp_path):
    write_config(tmp_path / "my model", tiny)
    flags = ("--device", device, "--kernels", "fused", "--prompt-tokens", 4, "-n", 4)
    assert cli.json("bench", "random:my model", *flags, cwd=tmp_path)["random_weights"]
    scores = [
        cli.json("score", f"random:{path}", "--tokenizer", tiny, "--device", device, stdin="one two three")
        for path in (tmp_path / "my model", tmp_path / "my model/config.json")
    ]
    assert scores[0]["perplexity"] == scores[1]["perplexity"] > 1


def test_a_preset_wins_over_a_folder_of_its_name(cli, tiny, tmp_path):
    def parameters(name):
        return cli.json("inspect", name, "--device", "cpu", cwd=tmp_path)["model"]["parameters"]

    write_config(tmp_path / "smollm2-135m", tiny)
    assert parameters("random:smollm2-135m") == 134_515_008
    assert parameters("random:./smollm2-135m") == parameters(tiny)


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("", 2, "there is no preset random:;"),
        ("absent", 2, "random:gemma-3-1b; or put the path of a config.json, or of its folder, after random:"),
        ("absent.json", 1, "absent.json"),
        (".", 1, "./config.json"),
        ("other", 1, '"bert" is not supported'),
        ("huge", 1, "elements, above the limit"),
    ],
)
def test_what_is_no_preset_and_no_config_is_refused(cli, tiny, tmp_path, name, status, message):
    write_config(tmp_path / "other", tiny, model_type="bert")
    write_config(tmp_path / "huge", tiny, n_embd=32768, n_head=512)
    assert message in cli.error("inspect", f"random:{name}", status=status, cwd=tmp_path)
