"""The arithmetic of tools/peers, and whole runs of its scripts on a tiny model, beside a fake vLLM."""

import json
import sys

import built
import cpu_streams
import pytest
import vllm_cases
from vllm_cases import WORKLOADS

FAKE_VLLM = """
import json, pathlib, types
SamplingParams = types.SimpleNamespace

class LLM:
    def __init__(self, folder, quantization, kv_cache_memory_bytes, **options):
        assert json.loads(pathlib.Path(folder, "config.json").read_text())["model_type"] == "qwen3"
        assert kv_cache_memory_bytes == 102_400 * 128
        if quantization:
            raise ValueError("this GPU has no FP8")

    def generate(self, prompts, sampling, use_tqdm):
        output = types.SimpleNamespace(token_ids=[0] * sampling.max_tokens)
        return [types.SimpleNamespace(outputs=[output]) for _ in prompts]
"""


@pytest.mark.parametrize(
    ("name", "rate"),
    [("decode-8", 8 * 10), ("prefill", 32_000 / 2.1), ("bulk", 512 * 128 / 14.8), ("long", 16 * 128 / 14.8)],
)
def test_a_workload_counts_its_own_tokens_and_time(monkeypatch, name, rate):
    clock = [0]

    def generate(prompts, new_tokens):
        """Two seconds for the prompts, and then ten steps a second."""
        clock[0] += 2 + new_tokens / 10
        return len(prompts) * new_tokens

    monkeypatch.setattr(vllm_cases, "perf_counter", lambda: clock[0])
    assert WORKLOADS[name].rate(generate, 100) == pytest.approx(rate)


def test_an_engine_that_stops_early_gets_no_figure():
    with pytest.raises(RuntimeError, match="made 255 tokens, not 256"):
        WORKLOADS["decode-1"].rate(lambda prompts, new_tokens: new_tokens - 1, 100)


def test_a_run_keeps_the_figures_of_the_engines_that_work(tmp_path):
    (tmp_path / "vllm.py").write_text(FAKE_VLLM)
    words = [sys.executable, built.ROOT / "tools/peers/vllm_peer.py", built.BUILD, "tiny", "--device", "cpu"]
    words += ["--engines", "ours,ours-int8,vllm,vllm-fp8", "--workloads", "decode-8,long", "--repeats", 1]
    env = {"PYTHONPATH": tmp_path, **built.asan_environment()}
    output = built.run(*words, "--json", tmp_path / "report.json", env=env, status=1)
    report = json.loads((tmp_path / "report.json").read_text())
    assert [(row["engine"], row["workload"]) for row in report["speed"]] == [
        (engine, "decode-8") for engine in ("mini-infer", "mini-infer INT8", "vLLM")
    ]
    assert report["failures"] == [
        {"subject": "tiny, decode-8", "engine": "vLLM FP8", "reason": "ValueError: this GPU has no FP8"}
    ]
    assert "| mini-infer INT8 / vLLM | " in output


def test_streams_are_compared_within_each_run():
    rates = [[100, 190, 300], [200, 320, 500], [50, 90, 140]]
    assert cpu_streams.cells(rates) == ["100", "1.80 (1.60\N{EN DASH}1.90)", "2.80 (2.50\N{EN DASH}3.00)"]


def test_streams_are_timed_in_both_formats(tmp_path):
    config = {**vllm_cases.SHAPES["tiny"].config(), "max_position_embeddings": 1024}
    (tmp_path / "config.json").write_text(json.dumps(config))
    words = [sys.executable, built.ROOT / "tools/peers/cpu_streams.py", built.BUILD, f"random:{tmp_path}"]
    output = built.run(*words, "--runs", 1, env=built.asan_environment())
    rows = [line.split(" | ") for line in output.splitlines()[2:]]
    assert [row[0].split(", ")[-1] for row in rows] == ["16 bits", "INT8"]
    assert all(float(cell.split()[0]) > 0 for row in rows for cell in row[1:4])
