"""`mini-infer predict`. Without a GPU it runs on the shipped calibration and on saved measurements."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = json.loads((ROOT / "tools/lab/predict/h100.json").read_text())
# From `predict --measure --json` on an H100: products that the shipped calibration was not fitted to.
MEASURED = ROOT / "tests/fixtures/predict/h100_measured.json"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def predict(cli, tmp_path):
    return lambda *words: cli.json("predict", *words, env={"MINF_CACHE": tmp_path})


def write(path, value):
    path.write_text(json.dumps(value))
    return path


def test_the_shipped_calibration_meets_its_bars(predict):
    result = predict("--samples", MEASURED)
    for unit, key, bar, least in (("us", "time_error", 0.10, 500), ("joules", "energy_error", 0.15, 40)):
        rows = [row for row in result["results"] if f"measured_{unit}" in row]
        errors = sorted(abs(row[f"predicted_{unit}"] / row[f"measured_{unit}"] - 1) for row in rows)
        assert result[key]["count"] == len(errors) >= least
        assert result[key]["median"] == pytest.approx(errors[len(errors) // 2], rel=0.1)
        assert result[key]["median"] <= bar


def test_figures_agree_with_one_another(predict):
    result = predict(1024, 2304, 768, "--tile", "128x192")
    flops = 2 * 1024 * 2304 * 768
    assert result["tile"] == "wgmma:rows=128:columns=192"
    assert (result["blocks"], result["waves"]) == (96, 1)
    assert result["wave_fill"] == pytest.approx(96 / 132)
    assert result["flops_per_byte"] == pytest.approx(flops / 2 / (1024 * 768 + 2304 * 768 + 1024 * 2304))
    assert result["predicted_tflops"] == pytest.approx(flops / result["predicted_us"] / 1e6)
    assert result["predicted_joules"] == pytest.approx(
        result["predicted_watts"] * result["predicted_us"] / 1e6
    )
    assert "measured_us" not in result


@pytest.mark.parametrize(
    ("sizes", "dtype", "bound"),
    [
        ((1, 1, 1), "f16", "memory"),
        ((1, 128256, 2048), "bf16", "memory"),
        ((64, 4096, 4096), "f16", "memory"),
        ((64, 4096, 4096), "f32", "compute"),
        ((4096, 4096, 4096), "f16", "compute"),
        ((2**20, 2**20, 2**20), "f16", "compute"),
    ],
)
def test_no_tile_beats_the_roofline(predict, sizes, dtype, bound):
    result = predict(*sizes, "--dtype", dtype)
    assert result["bound"] == bound
    times = [row["predicted_us"] for row in result["results"]]
    assert times == sorted(times)
    assert result["predicted_us"] == times[0]
    flops = result["predicted_tflops"] * 1e12
    assert flops <= 1.001 * SHIPPED["peak_f32_flops" if dtype == "f32" else "peak_flops"]
    if sizes[1] * sizes[2] > SHIPPED["l2_bytes"]:
        assert flops / result["flops_per_byte"] <= SHIPPED["bytes_per_s"]


def test_names_a_better_tile(cli, predict):
    best = predict(4096, 4096, 4096)
    assert "better_tile" not in best
    assert predict(4096, 4096, 4096, "--tile", "mma:rows=64:columns=64")["better_tile"] == best["tile"]
    text = cli("predict", 4096, 4096, 4096, "--tile", "64x64", "--calibration", "shipped").stdout
    assert f"better tile  {best['tile']}, predicted" in text


def test_other_layouts_and_ragged_sizes_cost_passes(predict):
    def passes(*words):
        return predict(*words, "--tile", "128x192")["parts_us"]["passes"]

    nt, nn, tt, tn = (passes(2048, 2048, 2048, "--layout", layout) for layout in ("nt", "nn", "tt", "tn"))
    assert 0 == nt < min(nn, tt) <= max(nn, tt) < tn
    assert passes(2048, 2048, 2047) > 0
    assert passes(2048, 2047, 2048) > 0


def test_calibrating_recovers_a_slower_gpu_and_is_then_the_default(predict, tmp_path):
    saved = predict("--samples", MEASURED)
    for row in saved["results"]:
        row |= {"measured_us": 2 * row["predicted_us"], "measured_joules": row["predicted_joules"]}
        row["measured_watts"] = row["predicted_watts"] / 2
    saved["calibration"] |= {"gpu": "Half", "bytes_per_s": SHIPPED["bytes_per_s"] / 2}
    fitted = predict("--calibrate", "--samples", write(tmp_path / "samples.json", saved))
    assert fitted["time_error"]["median"] < 0.02
    assert fitted["energy_error"]["median"] < 0.03
    slow, fast = predict(1000, 2000, 3072), predict(1000, 2000, 3072, "--calibration", "shipped")
    assert slow["calibration"]["gpu"] == "Half"
    assert slow["calibration_source"] == str(tmp_path / "calibration.json")
    assert slow["predicted_us"] == pytest.approx(2 * fast["predicted_us"], rel=0.05)
    assert slow["predicted_watts"] == pytest.approx(fast["predicted_watts"] / 2, rel=0.05)


def test_held_out_products_leave_the_fit_alone_and_energy_is_optional(predict, tmp_path):
    saved = predict("--samples", MEASURED)
    for row in saved["results"]:
        row.pop("measured_joules", None)
    first = predict("--calibrate", "--samples", write(tmp_path / "samples.json", saved))
    assert predict(64, 64, 64)["predicted_joules"] is None
    held_out = {(row["m"], row["n"], row["k"]) for row in first["results"] if not row["fitted"]}
    for row in saved["results"]:
        row["measured_us"] *= 10 if (row["m"], row["n"], row["k"]) in held_out else 1
    second = predict("--calibrate", "--samples", write(tmp_path / "samples.json", saved))
    assert second["calibration"]["tiles"] == first["calibration"]["tiles"]
    assert first["time_error"]["median"] < 0.15 < 0.8 < second["time_error"]["median"]


def test_too_few_samples_keep_the_old_calibration(cli, predict, tmp_path):
    saved = predict("--samples", MEASURED)
    samples = write(tmp_path / "samples.json", saved | {"results": saved["results"][:5]})
    old = write(tmp_path / "old.json", SHIPPED)
    assert "too few" in cli.error(
        "predict", "--calibrate", "--samples", samples, "--calibration", old, status=2
    )
    assert json.loads(old.read_text()) == SHIPPED


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "three sizes"),
        ((64, 64), "three sizes"),
        ((0, 64, 64), 'from 1 to 1048576, not "0"'),
        ((64, "6e4", 64), 'not "6e4"'),
        ((64, 64, 10**20), "from 1 to 1048576"),
        ((64, 64, 64, "--dtype", "int8"), "dtype"),
        ((64, 64, 64, "--layout", "xx"), "layout"),
        ((64, 64, 64, "--tile", "7x7"), "with the tile 7x7; those that do are "),
        ((4096, 64, 64, "--tile", "gemv:threads=128"), "no kernel runs this product"),
        ((64, 64, 64, "--calibrate"), "takes no M N K"),
        (("--measure", "--tile", "64x64"), "--tile needs M N K"),
        ((2**20, 2**20, 64, "--measure"), "fewer than 2^30 values"),
        (("--calibrate",), "needs a file"),
    ],
)
def test_wrong_usage(cli, words, message):
    assert message in cli.error("predict", *words, "--calibration", "shipped", status=2)


@pytest.mark.parametrize("words", [(64, 64, 64, "--measure"), ("--measure",), ("--calibrate",)])
def test_measuring_says_that_it_needs_a_gpu(cli, tmp_path, words):
    assert "measuring needs a GPU" in cli.error("predict", *words, env=NO_GPU | {"MINF_CACHE": tmp_path})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": None}, 'format: is not "mini-infer calibration"'),
        ({"version": 2}, "version: is 2, and this program reads 1"),
        ({"multiprocessors": 0}, "multiprocessors: is 0"),
        ({"overlap": 0.001}, "overlap: must be a number"),
        ({"idle_watts": None}, "idle_watts: must be a number"),
        ({"tiles": [SHIPPED["tiles"][0] | {"tile": "mma"}]}, 'tiles[0].tile: "mma" is no tile'),
        ({"tiles": [SHIPPED["tiles"][0] | {"wave_us": -1}]}, "tiles[0].wave_us: must be a number"),
        ({"tiles": SHIPPED["tiles"][:1] * 97}, "tiles: has more than 96"),
        ({"tiles": []}, "has no tile for this product"),
    ],
)
def test_a_damaged_calibration_is_refused(cli, tmp_path, changes, message):
    write(tmp_path / "calibration.json", SHIPPED | changes)
    assert message in cli.error("predict", 64, 64, 64, env={"MINF_CACHE": tmp_path})


def test_calibrates_and_measures_on_a_gpu(predict, cuda):
    fitted = predict("--calibrate", "--seconds", 10, "--device", cuda)
    assert fitted["measured_on"] == fitted["calibration"]["gpu"]
    result = predict(512, 1001, 300, "--layout", "tn", "--measure", "--device", cuda)
    assert all(row["measured_us"] > 0 for row in result["results"])
    has_counter = any("measured_watts" in row for row in fitted["results"])
    assert ("measured_watts" in predict(1024, 2304, 768, "--measure", "--device", cuda)) == has_counter
