"""`mini-infer ops`: what it runs, what its figures mean, and what it refuses."""

import json
import re

import numpy as np
import pytest
from checkpoint_files import BASE, LLAMA_CASES, write_model
from cli_oracle import read_tensors

CPU = ("--device", "cpu", "--threads", 1)
CHECK = (*CPU, "--repeats", 0)
VARIANTS = {
    "attention": ["materialised", "flash"],
    "decode-attention": ["materialised", "flash"],
    "norm-gelu": ["separate", "fused"],
    "norm-gemm-gelu": ["separate", "fused"],
    "gemm-add": ["separate", "fused"],
    "gemm": ["naive", "tiled"],
    "norm": ["engine"],
    "softmax": ["engine"],
    "gelu": ["erf", "tanh", "sigmoid"],
    "sum": ["lab"],
    "add": ["lab"],
    "conv-norm-relu": ["separate", "fused"],
}
ON_A_GPU = {
    ("norm-gemm-gelu", "cublas"),
    ("norm-gemm-gelu", "in-model"),
    ("gemm-add", "cublas"),
    ("gemm", "tensor-core"),
    ("gemm", "cublaslt"),
}


def test_without_an_op_every_variant_is_checked_and_timed(cli, device):
    report = cli.json("ops", "--device", device, "--threads", 1, "--repeats", 1)
    expected = {(op, variant) for op, variants in VARIANTS.items() for variant in variants}
    ran = {(row["op"], row["variant"]) for row in report["results"]}
    assert ran == expected | (ON_A_GPU if device == "cuda" else set())
    for row in report["results"]:
        assert row["status"] == "right"
        assert row["checked_values"] > 0
        assert row["tolerance_share"] <= 1
        assert row["us"] > 0
    assert [survey["source"] for survey in report["int8"]] == ["random 768x768"]


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_the_figures_follow_from_the_time(cli, device, cache):
    words = ("gemm", "--size", "24x40x64", "--layout", "nt", "--beta", 1, "--dtype", "f32", "--cache", cache)
    report = cli.json("ops", *words, "--variants", "naive,tiled", "--device", device, "--repeats", 3)
    naive, tiled = report["results"]
    assert (report["cache"], report["repeats"]) == (cache, 3)
    for row in (naive, tiled):
        assert row["size"] == {"m": 24, "n": 40, "k": 64}
        assert row["flops"] == 2 * 24 * 40 * 64
        assert row["bytes"] == 4 * (24 * 64 + 40 * 64 + 2 * 24 * 40)
        assert row["checked_values"] == 24 * 40
        assert row["min_us"] <= row["us"] <= row["max_us"]
        assert row["gb_per_s"] == pytest.approx(row["bytes"] / row["us"] / 1e3, rel=1e-3)
        assert row["tflop_per_s"] == pytest.approx(row["flops"] / row["us"] / 1e6, rel=1e-3)
        shares = {
            "memory": row["gb_per_s"] / row["roof_gb_per_s"],
            "compute": row["tflop_per_s"] / row["roof_tflop_per_s"],
        }
        assert row["roofline_share"] == pytest.approx(max(shares.values()), rel=1e-3)
        assert row["roofline_share"] == pytest.approx(shares[row["bound"]], rel=1e-3)
        assert row["speedup"] == pytest.approx(naive["us"] / row["us"], rel=1e-3)
        assert cache == "warm" or row["calls_per_repeat"] == 1
    assert tiled["compared_with"] == "naive"
    assert tiled["max_difference"] <= naive["max_error"] + tiled["max_error"] + 1e-9


def test_lists_are_swept_in_every_combination(cli):
    words = ("--size", "3x5x7,9X1x2", "--layout", "tt,nn", "--bias", "fused,separate", "--alpha=-2")
    rows = cli.json("ops", "gemm", *words, "--variants", "tiled", *CHECK)["results"]
    assert [(row["size"]["m"], row["layout"], row["bias"], row["alpha"]) for row in rows] == [
        (m, layout, bias, -2) for m in (3, 9) for layout in ("nn", "tt") for bias in ("fused", "separate")
    ]
    assert all(row["status"] == "right" and "us" not in row for row in rows)


def test_flash_attention_holds_no_scores(cli, device):
    words = ("attention", "--size", "1x2048x1x32", "--device", device, "--repeats", 0)
    materialised, flash = cli.json("ops", *words)["results"]
    scores = 4 * 2048 * 2048
    assert materialised["extra_bytes"] - flash["extra_bytes"] == pytest.approx(scores, rel=0.01)
    assert flash["memory_bytes"] < 0.1 * materialised["memory_bytes"]
    assert flash["flops"] == materialised["flops"] == 4 * 32 * 2048 * 2049 // 2


def test_fusing_saves_launches_and_the_array_between_them(cli):
    separate, fused = cli.json("ops", "conv-norm-relu", "--size", "2x3x5x7x3", *CHECK)["results"]
    assert (separate["launches"], separate["extra_bytes"]) == (3, 4 * 2 * 3 * 5 * 7)
    assert (fused["launches"], fused["extra_bytes"]) == (1, 0)


def test_the_forms_of_gelu_differ_by_their_known_amounts(cli):
    _, tanh, sigmoid = cli.json("ops", "gelu", *CHECK)["results"]
    assert tanh["max_difference"] == pytest.approx(4.73e-4, rel=0.01)
    assert sigmoid["max_difference"] == pytest.approx(2.03e-2, rel=0.01)


def test_int8_weights_are_a_quarter_of_the_bytes(cli):
    words = ("ops", "gemm-add", "--size", "2x64x128", "--variants", "fused", *CHECK)
    (plain,), (int8,) = cli.json(*words)["results"], cli.json(*words, "--quantize", "int8")["results"]
    assert (int8["quantize"], int8["status"]) == ("int8", "right")
    assert plain["bytes"] - int8["bytes"] == 3 * 64 * 128


def test_the_help_names_every_op(cli):
    assert {*VARIANTS, "int8"} <= set(re.findall(r"[\w-]+", cli("ops", "--help").stdout))


def test_the_table_has_a_line_for_each_variant(cli):
    lines = cli("ops", "norm-gelu", "--size", "4x16", *CPU, "--repeats", 1).stdout.splitlines()
    assert "roofline" in lines[0]
    assert {"µs", "GB/s", "TFLOP/s", "roof", "extra", "error"} <= set(lines[1].split())
    assert lines[2].split()[:4] == ["norm-gelu", "4x16", "separate", "f32"]
    assert lines[3].split()[0] == "fused"
    assert len(lines) == 4


def int8_cost(matrix, scale, levelled, group):
    """Bytes, mean squared error and largest error."""
    mean, spread = (matrix.mean(0), matrix.std(0)) if levelled else (0, 1)
    stored = (matrix - mean) / spread
    step = {"tensor": matrix.shape[1], "row": matrix.shape[1], "group": group}[scale]
    parts, scales = [], 0
    for first in range(0, matrix.shape[1], step):
        part = stored[:, first : first + step]
        unit = np.abs(part).max(None if scale == "tensor" else 1, keepdims=True) / 127
        parts.append(np.rint(part / unit) * unit)
        scales += unit.size
    misses = np.abs(np.hstack(parts) * spread + mean - matrix)
    return matrix.size + 4 * scales + 8 * matrix.shape[1] * levelled, (misses**2).mean(), misses.max()


def test_int8_schemes_on_a_checkpoint_match_numpy(cli, tiny):
    (survey,) = cli.json("ops", "int8", "--checkpoint", tiny, "--tensor", "h.1.", "--group", 48)["int8"]
    tensors = read_tensors(tiny / "model.safetensors")
    assert len(survey["tensors"]) == 4
    for tensor in survey["tensors"]:
        assert len({(scheme["scale"], scheme["levelled"]) for scheme in tensor["schemes"]}) == 6
        for scheme in tensor["schemes"]:
            size, squared, largest = int8_cost(
                tensors[tensor["name"]].T, scheme["scale"], scheme["levelled"], 48
            )
            assert scheme["bytes"] == size
            assert scheme["mean_squared_error"] == pytest.approx(squared, rel=1e-3)
            assert scheme["max_error"] == pytest.approx(largest, rel=1e-3)
    for i, total in enumerate(survey["schemes"]):
        parts = [(tensor["values"], tensor["schemes"][i]) for tensor in survey["tensors"]]
        squares = sum(values * scheme["mean_squared_error"] for values, scheme in parts)
        assert total["bytes"] == sum(scheme["bytes"] for _, scheme in parts)
        assert total["mean_squared_error"] == pytest.approx(squares / survey["values"], rel=1e-3)
        assert total["max_error"] == max(scheme["max_error"] for _, scheme in parts)


def test_joined_tensors_are_found_by_any_of_their_names(cli, tmp_path):
    write_model(tmp_path, LLAMA_CASES["qwen2"])
    (survey,) = cli.json("ops", "int8", "--checkpoint", tmp_path, "--tensor", "1.mlp.up_proj")["int8"]
    assert [tensor["name"] for tensor in survey["tensors"]] == [
        "layers.1.mlp.gate_proj.weight + layers.1.mlp.up_proj.weight"
    ]


def test_a_sums_scratch_is_no_traffic(cli):
    (row,) = cli.json("ops", "sum", "--size", 1000, "--dtype", "f32", "--device", "cpu")["results"]
    assert (row["bytes"], row["extra_bytes"]) == (4004, 4092)


def test_finer_scales_err_less_on_random_data(cli):
    (survey,) = cli.json("ops", "int8", "--size", "200x300")["int8"]
    errors = [scheme["mean_squared_error"] for scheme in survey["schemes"] if not scheme["levelled"]]
    assert errors[0] > errors[1] > errors[2] > 0


def test_a_damaged_checkpoint_is_refused_before_anything_runs(cli, tmp_path):
    tensors = BASE.tensors()
    name = next(name for name in tensors if name.endswith("c_fc.weight"))
    tensors[name][0, 0] = np.nan
    assert "NaN" in cli.error("ops", "--checkpoint", write_model(tmp_path, tensors=tensors), *CHECK)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gem", "it takes attention, "),
        ("--size 8x8", "need an op"),
        ("gemm --size 8x8", "gemm takes MxNxK"),
        ("gemm --size 8x8x8x8", "gemm takes MxNxK"),
        ("gemm --size 8x0x8", "whole numbers from 1"),
        ("gemm --size 8x-1x8", "whole numbers from 1"),
        ("gemm --size 8x8x8,", "--size cannot be ''"),
        ("add --size 1e6", "add takes COUNT"),
        ("add --size 99999999999999999999", "whole numbers from 1"),
        ("gemm --size 1073741824x1073741824x1073741824", "the limit is"),
        ("attention --size 1073741824x1073741824x1073741824x1073741824", "tokens"),
        ("attention --size 1x1x1073741824x1073741824", "the limit is"),
        ("int8 --size 100000x100000", "the limit is"),
        ("conv-norm-relu --size 1x1x8x8x4", "odd"),
        ("gemm --layout nx", "nn, nt, tn, tt"),
        ("gemm --variants flash", "naive, tiled, tensor-core, cublaslt"),
        ("gemm --alpha 1e30", "--alpha cannot be"),
        ("gemm --repeats 10001", "0 to 10000"),
        ("add --beta 1", "only to the op gemm"),
        ("gemm --quantize int8", "applies only to"),
        ("int8 --group 0", "--group cannot be"),
        ("int8 --tensor wte", "needs --checkpoint"),
        ("int8 --checkpoint models/tiny --size 8x8", "does not go with"),
        ("int8 --checkpoint models/tiny --tensor nothing", "no matrix has 'nothing'"),
    ],
)
def test_wrong_usage_says_what_is_wrong(cli, words, message):
    assert message in cli.error("ops", *words.split(), *CPU, status=2)


def test_a_size_that_is_too_large_costs_no_other_result(cli):
    result = cli("ops", "norm", "--size", "4x8,1000000x1000000,5x8", *CHECK, "--json", status=2)
    assert "norm 1000000x1000000" in result.stderr
    assert [row["size"]["rows"] for row in json.loads(result.stdout)["results"]] == [4, 5]


def test_what_needs_a_gpu_says_so(cli):
    words = ("ops", "gemm", "--size", "4x4x4", "--layout", "nn", *CHECK, "--variants")
    assert "needs a GPU" in cli.error(*words, "cublaslt")
    naive, cublaslt = cli.json(*words, "naive,cublaslt")["results"]
    assert (naive["status"], cublaslt["status"], cublaslt["reason"]) == ("right", "not run", "it needs a GPU")
    assert "error:" in cli.error("ops", "add", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""})


def test_the_page_is_written_beside_the_json(cli, tmp_path):
    report = cli.json(
        "ops", "norm-gelu", "--size", "4x16", *CPU, "--repeats", 1, "--html", tmp_path / "ops.html"
    )
    assert report["results"][0]["title"] in (tmp_path / "ops.html").read_text()
