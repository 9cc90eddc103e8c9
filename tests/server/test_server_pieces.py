"""Texts, offsets and tokens' names with a SentencePiece-style tokenizer."""

import pytest
from server_process import ROOT
from tokenizers import Tokenizer

FILE = ROOT / "tests/fixtures/tokenizers/llama2/tokenizer.json"
LIBRARY = Tokenizer.from_file(str(FILE))
THE, LETTER, ITS_BYTE = map(LIBRARY.token_to_id, ("\u2581the", "z", "<0x7A>"))


@pytest.fixture(scope="module")
def pieces(serve, quick):
    with serve("--tokenizer", FILE, model=quick) as server:
        yield server


@pytest.mark.parametrize(
    ("prompt", "offsets"), [("the the", [0, 0, 3, 7, 11]), ([THE, THE], [0, 3, 7, 11])], ids=["text", "ids"]
)
def test_an_echo_has_no_added_space(pieces, prompt, offsets):
    body = {"prompt": prompt, "max_tokens": 2, "logit_bias": {THE: 100}, "echo": True, "logprobs": 0}
    [choice] = pieces.complete(**body)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("the the the the", offsets)


def test_a_stream_keeps_its_leading_space(pieces):
    events = pieces.complete(prompt="z", max_tokens=2, logit_bias={THE: 100}, stream=True)
    assert "".join(choice["text"] for event in events for choice in event["choices"]) == " the the"


def test_a_character_and_its_byte_have_different_names(serve, make_model):
    with serve("--tokenizer", FILE, model=make_model(likeliest=[LETTER, ITS_BYTE])) as server:
        [choice] = server.complete(prompt="z", max_tokens=1, logit_bias={LETTER: 100}, logprobs=2)["choices"]
    assert choice["logprobs"]["tokens"] == ["z"]
    assert choice["logprobs"]["top_logprobs"][0].keys() == {"z", f"token_id:{ITS_BYTE}"}
