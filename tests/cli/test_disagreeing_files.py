"""Models whose files disagree with each other, or ask for something that is not implemented."""

import json
import shutil

import pytest
from checkpoint_files import write_json

END = 2048
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
PROMPT = ("-p", "It was a fine", "-n", 12, "--device", "cpu")


@pytest.fixture
def model(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def change_config(model, **changes):
    write_json(model / "config.json", json.loads((model / "config.json").read_text()) | changes)


def reply(cli, model, *flags):
    return cli.records("chat", model, *PROMPT, "--json", *flags)[0]


def spelling(model, token):
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    return next(text for text, number in vocabulary.items() if number == token)


def test_a_chat_also_ends_at_the_tokenizers_eos(cli, model):
    tokens = reply(cli, model)["tokens"]
    write_json(model / "tokenizer_config.json", {"eos_token": spelling(model, tokens[3])})
    ended = reply(cli, model)
    assert (ended["tokens"], ended["finish_reason"]) == (tokens[: tokens.index(tokens[3]) + 1], "stop")
    assert reply(cli, model, "--ignore-eos")["tokens"] == cli.json("run", model, *PROMPT)["tokens"] == tokens


def test_ordinary_tokens_in_the_config_yield_to_the_tokenizers(cli, model):
    score = cli("score", model, "-f", "-", "--add-bos", "on", stdin="It was a fine").stdout
    change_config(model, bos_token_id=300, eos_token_id=300)
    result = cli("run", model, "-p", "", "-n", 1, "--json")
    assert json.loads(result.stdout)["prompt_tokens"] == [END]
    assert f"bos_token_id is 300, but the tokenizer's BOS is {END}" in result.stderr
    assert f"also ends at the tokenizer's EOS, {END}" in result.stderr
    assert cli("score", model, "-f", "-", "--add-bos", "on", stdin="It was a fine").stdout == score


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"add_bos_token": True}, ["add_bos_token", "--add-bos on"]),
        ({"add_eos_token": True}, ["add_eos_token"]),
        ({"add_prefix_space": True}, ["add_prefix_space"]),
        ({"split_special_tokens": True}, ["split_special_tokens"]),
        ({"pad_token": "<pad>"}, ["pad_token", "<pad>"]),
        ({"additional_special_tokens": ["<new>"]}, ["additional_special_tokens", "<new>"]),
        ({"added_tokens_decoder": {"2049": {"content": "<new>"}}}, ["added_tokens_decoder", "<new>"]),
        ({"add_bos_token": False, "add_prefix_space": False, "eos_token": "<|endoftext|>"}, []),
    ],
)
def test_side_files_that_tokenizer_json_does_not_follow(cli, model, settings, words):
    write_json(model / "tokenizer_config.json", settings)
    errors = cli("tokenize", model, "-p", "a").stderr
    assert all(word in errors for word in words)
    assert ("tokenizer_config.json" in errors) == bool(words)


@pytest.mark.parametrize("command", ["run", "chat"])
def test_generation_settings_are_obeyed(cli, model, command):
    def generate(*flags):
        return cli.records(command, model, *PROMPT, "--json", *flags)[0]

    plain = generate()
    first, word = plain["tokens"][0], plain["text"].split()[2]
    settings = model / "generation_config.json"
    write_json(settings, {"stop_strings": ["never said", word]})
    assert generate()["text"] == plain["text"].split(word)[0]
    assert generate("--ignore-eos")["text"] == plain["text"]
    assert generate("--choice", word)["text"] == word
    write_json(settings, {"suppress_tokens": [first, 99999]})
    assert first not in generate()["tokens"]
    assert "suppress_tokens: ignoring 1 of 2" in cli(command, model, *PROMPT).stderr
    write_json(settings, {"eos_token_id": first, "min_new_tokens": 5})
    assert len(generate()["tokens"]) > 5
    assert generate("--min-tokens", 0)["tokens"] == [first]
    assert generate("--choice", "Q")["text"] == "Q"


def test_other_generation_settings_get_a_notice(cli, model):
    on = {"no_repeat_ngram_size": 3, "num_beams": 4, "bad_words_ids": [[5]], "forced_eos_token_id": 0}
    write_json(model / "generation_config.json", on | {"typical_p": 1.0, "begin_suppress_tokens": []})
    errors = cli("run", model, *PROMPT).stderr
    assert all(f"{field}: is not implemented" in errors for field in on)
    assert errors.count("is not implemented") == len(on)


@pytest.mark.parametrize(
    ("field", "value"),
    [("is_causal", False), ("use_bidirectional_attention", True), ("is_encoder_decoder", True)],
)
def test_a_model_that_is_not_causal_is_refused(cli, model, field, value):
    change_config(model, **{field: value})
    assert field in cli.error("score", model, "-f", "-", stdin="a b")
    change_config(model, **{field: not value})
    cli("score", model, "-f", "-", stdin="a b")
