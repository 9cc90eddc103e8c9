"""A Llama with a SentencePiece-style tokenizer, as TinyLlama is, against the `tokenizers` library."""

import shutil

import pytest
from checkpoint_files import FIXTURES, LlamaCase, write_json, write_model
from tokenizers import Tokenizer

TOKENIZERS = FIXTURES.parent / "tokenizers"
TEXT = "1  the\u2581 caf\u00e9\t\U0001f642</s>other theme"


@pytest.fixture(params=["llama2", "mistral", "gemma"])
def model(request, tmp_path):
    sizes = {"vocab_size": 512, "bos_token_id": 1, "eos_token_id": 2}
    write_model(tmp_path, LlamaCase(sizes))
    shutil.copy(TOKENIZERS / request.param / "tokenizer.json", tmp_path)
    return tmp_path


@pytest.fixture
def library(model):
    return Tokenizer.from_file(str(model / "tokenizer.json"))


def test_a_continuation_keeps_its_leading_space(cli, model, library):
    word = library.token_to_id("\u2581the")
    result = cli.json("run", model, "-p", TEXT, "-n", 2, "--allow-token", word)
    assert result["prompt_tokens"] == library.encode(TEXT).ids
    assert result["text"] == " the the"


def test_offsets_and_words_cover_the_text(cli, model, library):
    [record] = cli.records("score", model, "--per-token", "--per-word", "--add-bos", stdin=TEXT)
    tokens, words, data = record["tokens"], record["words"], TEXT.encode()
    assert [token["id"] for token in tokens] == library.encode(TEXT, add_special_tokens=False).ids
    assert [token["start"] for token in tokens] + [len(data)] == [0] + [token["end"] for token in tokens]
    for token in tokens:
        span = data[token["start"] : token["end"]].decode(errors="replace").replace("\u2581", " ")
        assert token["text"] in (span, f" {span}")
    assert [word["text"] for word in words] == TEXT.split()
    assert sum(word["token_count"] for word in words) == len(tokens)
    assert sum(word["logprob"] for word in words) == pytest.approx(record["logprob"], rel=1e-5)


def test_settings_that_transformers_would_follow_get_a_notice(cli, tmp_path):
    shutil.copy(TOKENIZERS / "llama2/tokenizer.json", tmp_path)
    write_json(tmp_path / "tokenizer_config.json", {"legacy": True, "add_prefix_space": True})
    assert cli("tokenize", tmp_path, "-p", "a").stderr == ""
    write_json(tmp_path / "tokenizer_config.json", {"legacy": False, "add_prefix_space": False})
    notices = cli("tokenize", tmp_path, "-p", "a").stderr
    assert "legacy: is false" in notices
    assert "add_prefix_space: is false" in notices


def test_a_lone_tokenizer_model_is_refused_by_name(cli, tmp_path):
    (write_model(tmp_path) / "vocab.json").rename(tmp_path / "tokenizer.model")
    for command in (("tokenize", tmp_path), ("tokenize", tmp_path / "tokenizer.model"), ("run", tmp_path)):
        assert "SentencePiece's tokenizer.model is not read" in cli.error(*command, "-p", "a", status=None)
