"""`--profile`, `--trace` and bench's energy: that the figures follow from one another."""

import itertools
import json

import pytest

BRIEF = ("--prompt-tokens", 8, "-n", 4, "--repeats", 1)


def tracks(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    return {name: [e for e in events if e["pid"] == pid and e["ph"] == "X"] for pid, name in names.items()}


def check_against_trace(profile, events):
    assert sum(kernel["calls"] for kernel in profile["kernels"]) == len(events)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(events))
    whole = sum(event["dur"] for event in events)
    for kernel in profile["kernels"]:
        own = [e for e in events if (e["name"], e["args"]["kernel"]) == (kernel["stage"], kernel["kernel"])]
        times = [event["dur"] / 1e6 for event in own]
        expected = {
            "calls": len(own),
            "total_seconds": sum(times),
            "mean_seconds": sum(times) / len(own),
            "min_seconds": min(times),
            "max_seconds": max(times),
            "share": 1e6 * sum(times) / whole,
            "bytes_per_s": sum(event["args"]["bytes"] for event in own) / sum(times) or None,
        }
        assert {key: kernel[key] for key in expected} == pytest.approx(expected, rel=1e-6)
    shares = [kernel["share"] for kernel in profile["kernels"]]
    assert shares == sorted(shares, reverse=True)


def test_run(cli, tiny, device, tmp_path):
    words = ("run", tiny, "--device", device, "-p", "It was", "-n", 5)
    plain, profiled = cli.json(*words), cli.json(*words, "--profile", "--trace", tmp_path / "trace.json")
    assert profiled["tokens"] == plain["tokens"]
    assert "profile" not in plain
    assert profiled["profile"]["steps"] == 5
    check_against_trace(profiled["profile"], tracks(tmp_path / "trace.json")[str(tiny)])

    shown = cli(*words, "--profile")
    assert shown.stdout == plain["text"]
    assert all(kernel["stage"] in shown.stderr for kernel in profiled["profile"]["kernels"])
    assert "mean µs" in shown.stderr
    assert "mean µs" not in cli(*words, "--trace", tmp_path / "trace.json").stderr


def test_bench_profiles_each_test_apart_from_the_timed_runs(cli, tiny, device, tmp_path):
    words = ("bench", tiny, "--device", device, "--kernels", "fused,unfused", *BRIEF, "--profile")
    rows = cli.json(*words, "--trace", tmp_path / "a,b.json")["results"]
    traced = tracks(tmp_path / "a,b.json")
    assert rows[0]["graphs"] == ("on" if device == "cuda" else "off")
    for row, test in itertools.product(rows, ("prefill", "decode")):
        check_against_trace(row[f"{test}_profile"], traced[f"{row['label']}: {test}"])
    assert {event["args"]["rows"] for event in traced["fused: decode"]} == {1}
    assert "unfused: decode, 3 steps\nstage" in cli(*words).stdout


def test_energy(cli, tiny, device):
    words = ("bench", tiny, "--device", device, "--kernels", "fused", "--prompt-tokens", 1, "-n", 256)
    (row,) = cli.json(*words, "--repeats", 1)["results"]
    if device == "cpu":
        assert row["decode_watts"] is row["decode_joules_per_token"] is None
    else:
        assert 5 < row["decode_watts"] < 2000
        assert 0.3 < row["decode_joules_per_token"] * row["decode_tokens_per_s"] / row["decode_watts"] < 3
