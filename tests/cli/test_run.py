"""`run`, `tokenize` and `inspect`."""

import json
import shutil

import pytest
from cli_oracle import PASSAGE

PROMPT = "She had not been long in the"


@pytest.mark.parametrize("kernels", ["fused", "unfused"])
def test_greedy_tokens_are_right(cli, tiny, oracle, device, kernels):
    flags = ("--device", device, "--kernels", kernels, "--dtype", "f32", "-n", 12, "--ignore-eos")
    result = cli.json("run", tiny, "-p", PROMPT, *flags)
    assert result["prompt_tokens"] == oracle.encode(PROMPT)
    assert result["tokens"] == oracle.greedy(result["prompt_tokens"], 12)
    assert result["text"] == oracle.decode(result["tokens"])
    assert (result["finish_reason"], result["kernels"], result["dtype"]) == ("length", kernels, "f32")
    assert result["device"].startswith(device)
    assert result["peak_bytes"] > result["weight_bytes"] > 0
    assert result["prefill_tokens_per_s"] * result["first_token_seconds"] == pytest.approx(
        len(result["prompt_tokens"])
    )


def test_stdout_holds_the_continuation_alone(cli, tiny, device):
    words = ("run", tiny, "-p", PROMPT, "--device", device, "-n", 60, "--temperature", 5, "--ignore-eos")
    streamed = cli(*words)
    assert streamed.stdout == cli.json(*words)["text"]
    for part in ("prefill", "decode   60 tokens at", "tokens/s", "weights", "measured peak"):
        assert part in streamed.stderr


def test_speculation_is_reported_and_keeps_the_tokens(cli, tiny, oracle, device):
    prompt = " I am sure, sir, that you are very good." * 3
    words = ("run", tiny, "-p", prompt, "--device", device, "--dtype", "f32", "-n", 40, "--ignore-eos")
    result = cli.json(*words, "--speculate", 3)
    assert result["tokens"] == oracle.greedy(result["prompt_tokens"], 40)
    assert 0 < result["accepted_tokens"] <= result["drafted_tokens"]
    summary = f"; {result['accepted_tokens']} of {result['drafted_tokens']} drafts accepted;"
    assert summary in cli(*words, "--speculate", 3).stderr
    assert "draft" not in cli(*words).stderr


def test_seed_decides_the_draw(cli, tiny, device):
    def draw(seed):
        flags = ("-n", 20, "--temperature", 1, "--seed", seed, "--device", device)
        return cli.json("run", tiny, "-p", PROMPT, *flags)["tokens"]

    assert draw(1) == draw(1) != draw(2)


def test_logprobs(cli, tiny, oracle, device):
    flags = ("-n", 4, "--temperature", 1, "--top-logprobs", 3, "--dtype", "f32", "--device", device)
    result = cli.json("run", tiny, "-p", PROMPT, *flags)
    rows = oracle.distributions(result["prompt_tokens"] + result["tokens"][:-1])[-4:]
    for token, entry, row in zip(result["tokens"], result["logprobs"], rows, strict=True):
        assert (entry["id"], entry["rank"]) == (token, 1 + (row > row[token]).sum())
        assert entry["logprob"] == pytest.approx(row[token], abs=2e-3)
        assert [top["id"] for top in entry["top_logprobs"]] == list((-row).argsort()[:3])


def test_stop_strings(cli, tiny):
    text = cli("run", tiny, "-p", PROMPT, "-n", 20).stdout
    stop = text[12:17]
    result = cli.json("run", tiny, "-p", PROMPT, "-n", 20, "--stop", stop, "--stop", "never,written")
    assert (result["text"], result["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_empty_prompt_starts_from_bos(cli, tiny, oracle):
    assert cli.json("run", tiny, "-p", "", "-n", 1)["prompt_tokens"] == [oracle.bos]


def test_no_new_tokens(cli, tiny):
    assert cli("run", tiny, "-p", PROMPT, "-n", 0).stdout == ""
    result = cli.json("run", tiny, "-p", PROMPT, "-n", 0)
    assert (result["tokens"], result["text"], result["decode_tokens_per_s"]) == ([], "", None)


def test_limits_of_the_context(cli, tiny, oracle):
    count = len(oracle.encode(PROMPT))
    result = cli.json("run", tiny, "-p", PROMPT, "--context", count)
    assert (len(result["tokens"]), result["finish_reason"]) == (1, "length")
    assert "context" in cli("run", tiny, "-p", PROMPT, "--context", count).stderr
    message = cli.error("run", tiny, "-p", PROMPT, "--context", count - 1)
    assert f"{count} tokens" in message
    assert f"holds {count - 1}" in message


def test_argument_file_and_stdin_agree(cli, tiny, oracle, tmp_path):
    text = ' a\\n "é" 日本 😀\r\n\t<|endoftext|> \n'
    path = tmp_path / "prompt.txt"
    path.write_bytes(text.encode())
    for source in (("-p", text), ("-f", path), ("-f", "-"), ()):
        assert cli.json("tokenize", tiny, *source, stdin=text)["tokens"] == oracle.encode(text)
        assert cli.json("run", tiny, *source, "-n", 1, stdin=text)["prompt_tokens"] == oracle.encode(text)


def test_tokenize_keeps_nul(cli, tiny, oracle):
    assert cli("tokenize", tiny, stdin="a\0b").stdout == " ".join(map(str, oracle.encode("a\0b"))) + "\n"


def test_tokenize_lists_tokens(cli, tiny, oracle):
    listed = cli.json("tokenize", tiny, "-p", PASSAGE, "--per-token")["per_token"]
    assert [token["id"] for token in listed] == oracle.encode(PASSAGE)
    assert all(PASSAGE[token["start"] : token["end"]] == token["text"] for token in listed)
    assert '"\\x1B"' in cli("tokenize", tiny, "-p", "\x1b", "--per-token").stdout


def test_tokenize_adds_bos_on_request(cli, tiny, oracle):
    assert cli.json("tokenize", tiny, "--add-bos", "-p", "a")["tokens"] == [oracle.bos, *oracle.encode("a")]


def test_tokenize_needs_no_weights(cli, tiny, oracle, tmp_path):
    shutil.copy(tiny / "tokenizer.json", tmp_path)
    assert cli.json("tokenize", tmp_path, "-p", PROMPT)["tokens"] == oracle.encode(PROMPT)


def test_inspect(cli, tiny, oracle, device):
    result = cli.json("inspect", tiny, "--device", device, "--quantize", "int8")
    model, layers = result["model"], oracle.config["n_layer"]
    assert (model["layers"], model["context"], model["quantize"]) == (layers, oracle.context, "int8")
    assert model["parameters"] == sum(tensor.size for tensor in oracle.tensors.values())
    assert len(model["tensors"]) == len(oracle.tensors)
    assert len(result["engine"]["plan"]) == 5 * layers + 3
    assert "cuda" in result["devices"]


def test_inspect_shows_one_layer_unless_asked(cli, tiny):
    brief, full = cli("inspect", tiny).stdout, cli("inspect", tiny, "--all-layers").stdout
    assert "h.0.mlp.c_fc.weight" in brief
    assert "h.1." not in brief
    assert "h.1.mlp.c_fc.weight" in full


def test_part_of_a_character_is_one_replacement_character(cli, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"â": 0, "Ģ": 1, "Ļ": 2, "âĢ": 3}))
    (tmp_path / "merges.txt").write_text("â Ģ\n", encoding="utf-8")
    tokens = cli.json("tokenize", tmp_path, "-p", "\u2019", "--per-token")["per_token"]
    assert [(token["id"], token["text"]) for token in tokens] == [(3, "\ufffd"), (2, "\ufffd")]


def test_a_chat_model_that_ends_at_once_suggests_chat(cli, tiny, oracle, tmp_path):
    tuned = shutil.copytree(tiny, tmp_path / "tuned")
    (tuned / "chat_template.jinja").write_text("{{ messages[0].content }}")
    ends = ("--logit-bias", f"{oracle.bos}:100")
    result = cli("run", tuned, "-p", PROMPT, *ends)
    assert result.stdout == ""
    assert f"try mini-infer chat {tuned}" in result.stderr
    assert "mini-infer chat" not in cli("run", tuned, "-p", PROMPT, "-n", 2).stderr
    assert "mini-infer chat" not in cli("run", tiny, "-p", PROMPT, *ends).stderr
