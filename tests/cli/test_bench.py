"""`bench`: which rows it runs, and that its figures follow from one another. No speed is asserted."""

import math

import pytest
from cli_oracle import PASSAGE

BRIEF = ("--prompt-tokens", 8, "-n", 4, "--repeats", 2)


def column(result, *keys):
    return [tuple(row[key] for key in keys) if keys[1:] else row[keys[0]] for row in result["results"]]


def test_ladder(cli, tiny, oracle, device):
    result = cli.json("bench", tiny, "--device", device, *BRIEF)
    graphs = "on" if device == "cuda" else "off"
    assert column(result, "label", "kernels", "graphs", "attention", "quantize") == [
        ("unfused", "unfused", "off", "naive", "none"),
        *[("+ graphs", "unfused", "on", "naive", "none")] * (device == "cuda"),
        ("+ flash attention", "unfused", graphs, "flash", "none"),
        ("+ fusion", "fused", graphs, "flash", "none"),
        ("+ INT8", "fused", graphs, "flash", "int8"),
    ]
    baseline, *_, fused, int8 = result["results"]
    assert int8["weight_bytes"] < fused["weight_bytes"] == baseline["weight_bytes"]
    assert 0 < fused["launches_per_token"] < baseline["launches_per_token"]
    assert device == "cpu" or fused["launches_per_token"] <= 5 * oracle.config["n_layer"] + 3
    for row in result["results"]:
        assert row["peak_bytes"] > 0
        assert row["decode_bytes_per_s"] > row["weight_bytes"] * row["decode_tokens_per_s"]
        for test in ("prefill", "decode"):
            rate = row[f"{test}_tokens_per_s"]
            assert 0 < row[f"{test}_min_tokens_per_s"] <= rate <= row[f"{test}_max_tokens_per_s"]
            assert row[f"{test}_speedup"] == pytest.approx(rate / baseline[f"{test}_tokens_per_s"])


def test_a_named_flag_takes_its_rung_out(cli, tiny):
    result = cli.json(
        "bench", tiny, "--device", "cpu", "--quantize", "int8", "--attention", "naive", *BRIEF, "-n", 1
    )
    assert column(result, "label", "attention", "quantize") == [
        ("unfused", "naive", "int8"),
        ("+ fusion", "naive", "int8"),
    ]


def test_lists_are_swept(cli, tiny, device):
    flags = ("--kernels", "fused,unfused", "--dtype", "f32,f16", "--batch", "1,3", "--device", device)
    result = cli.json("bench", tiny, *flags, "--temperature", 1, "--top-p", 0.9, *BRIEF)
    assert column(result, "kernels", "dtype", "batch") == [
        (kernels, dtype, batch)
        for kernels in ("fused", "unfused")
        for dtype in ("f32", "f16")
        for batch in (1, 3)
    ]
    one, three = result["results"][4:6]
    assert one["label"] == "unfused, f32, batch 1"
    assert one["decode_speedup"] == three["decode_speedup"] == 1
    assert three["kv_bytes"] > 2 * one["kv_bytes"]


def test_one_new_token_times_prefill_alone(cli, tiny):
    (row,) = cli.json("bench", tiny, "--kernels", "fused", "-n", 1, "--batch", 2, "--prompt-tokens", 9)[
        "results"
    ]
    assert row["decode_tokens_per_s"] is row["device_bytes_per_s"] is None
    assert row["prefill_tokens_per_s"] * row["first_token_seconds"] == pytest.approx(2 * 9)


def test_default_lengths_shrink_to_the_context(cli, tiny):
    result = cli.json("bench", tiny, "--kernels", "fused", "--context", "24,512", "--repeats", 1)
    assert column(result, "prefill_tokens", "decode_prompt_tokens", "new_tokens") == [
        (24, 8, 17),
        (512, 128, 256),
    ]


def test_lengths_that_were_asked_for_never_shrink(cli, tiny):
    assert "longer than the context" in cli.error("bench", tiny, "--prompt-tokens", 9999, status=2)
    assert "room for 9" in cli.error("bench", tiny, "--context", 16, "--prompt-tokens", 8, "-n", 10, status=2)


def test_table_fits_and_states_its_method(cli, tiny, device):
    text = cli("bench", tiny, "--device", device, "--quality", "-", *BRIEF, stdin=PASSAGE).stdout
    assert max(map(len, text.splitlines()[1:])) <= 120
    for part in ("+ INT8", "Prefill: 8 ", "4 new tokens after 8", "Median of 2 runs", "mean KL", "peak"):
        assert part in text
    assert "random weights" not in text


def test_heading_names_no_format_that_is_swept(cli, tiny):
    text = cli("bench", tiny, "--kernels", "fused", "--quantize", "int8,none", *BRIEF, "-n", 1).stdout
    assert text.startswith(f"{tiny}, f16, on ")


def test_quality(cli, tiny, oracle, device):
    flags = (
        "--kernels",
        "fused",
        "--dtype",
        "f32",
        "--quantize",
        "none,int8",
        "--context",
        32,
        "--device",
        device,
    )
    result = cli.json(
        "bench", tiny, *flags, "--quality", "-", "--quality-tokens", 50, *BRIEF, "-n", 1, stdin=PASSAGE
    )
    ids = oracle.encode(PASSAGE)[:50]
    expected = math.exp(-oracle.sliding(ids, 32, 32).mean())
    assert result["quality"] == {
        "f32_perplexity": pytest.approx(expected, rel=1e-4),
        "scored_tokens": 48,
        "window": 32,
    }
    exact, int8 = result["results"]
    assert (exact["mean_kl"], exact["top1_agreement"], exact["perplexity_change_percent"]) == (0, 1, 0)
    assert 1e-6 < int8["mean_kl"] < 1e-2
    alone = cli.json(
        "perplexity",
        tiny,
        "-p",
        oracle.decode(ids),
        "--dtype",
        "f32",
        "--quantize",
        "int8",
        "--window",
        32,
        "--stride",
        32,
        "--device",
        device,
    )
    assert int8["perplexity"] == pytest.approx(alone["perplexity"], rel=2e-3)
    assert int8["perplexity_change_percent"] == pytest.approx(
        100 * (int8["perplexity"] / expected - 1), abs=0.02
    )


def test_quality_needs_text(cli, tiny):
    assert "at least 2 tokens" in cli.error("bench", tiny, "--quality", "-", stdin="a")


def test_random_weights_are_labelled(cli):
    flags = ("--kernels", "fused", "--prompt-tokens", 1, "-n", 1, "--repeats", 1, "--context", 1)
    assert "random:gpt2 (random weights)" in cli("bench", "random:gpt2", *flags).stdout
