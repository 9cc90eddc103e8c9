"""/v1/embeddings, as the `openai` client calls it. tests/cli holds `embed` to transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from server_process import ROOT

TEXTS = ["It was late", "Her sister asked a great many questions, " * 10]
FIXTURES = ROOT / "tests/fixtures/checkpoints"


def vectors_of(answer):
    assert [item.index for item in answer.data] == list(range(len(answer.data)))
    return np.array([item.embedding for item in answer.data])


@pytest.fixture(scope="module")
def embed(command):
    return lambda text, *flags: json.loads(command("embed", "-p", text, *flags).stdout)


def test_the_client_gets_unit_vectors_in_either_encoding(client, embed):
    records = [embed(text, "--normalize") for text in TEXTS]
    for options in ({}, {"encoding_format": "float"}):  # the client's own choice is base64
        answer = client.embeddings.create(model="any", input=TEXTS, **options)
        np.testing.assert_allclose(vectors_of(answer), [record["embedding"] for record in records], atol=1e-5)
        assert (
            answer.usage.prompt_tokens == answer.usage.total_tokens == sum(r["token_count"] for r in records)
        )


def test_ids_dimensions_and_pooling(server, client, embed):
    ids = server.ask("/tokenize", {"prompt": TEXTS[1]}).data["tokens"]
    expected = [embed(TEXTS[1], "--pooling", "last", "--dimensions", 7)["embedding"]]
    for given in (TEXTS[1], ids, [ids]):  # the later two find the first's pages
        more = {"pooling": "last", "normalize": False}
        answer = client.embeddings.create(model="any", input=given, dimensions=7, extra_body=more)
        np.testing.assert_allclose(vectors_of(answer), expected, atol=1e-4)


def test_embeddings_and_completions_share_steps(client):
    def complete():
        return (
            client.completions.create(model="any", prompt="It was", max_tokens=100, temperature=0)
            .choices[0]
            .text
        )

    text, vectors = complete(), vectors_of(client.embeddings.create(model="any", input=TEXTS))
    with ThreadPoolExecutor(4) as pool:
        texts = [pool.submit(complete) for _ in range(4)]
        many = vectors_of(client.embeddings.create(model="any", input=TEXTS * 40))
    assert {future.result() for future in texts} == {text}
    np.testing.assert_allclose(many, np.tile(vectors, (40, 1)), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"input": ["a", "late " * 3000]}, "input", "maximum context length"),
        ({"input": ["a", ""]}, "input", "input 1 is empty"),
        ({"input": []}, "input", "empty list"),
        ({"input": [10**6]}, "input", "input"),
        ({"input": ["a"] * 2049}, "input", "at most 2048 inputs"),
        ({"input": None}, "input", "must be a string"),
        ({"dimensions": 0}, "dimensions", "dimensions"),
        ({"dimensions": 9999}, "dimensions", "dimensions"),
        ({"encoding_format": "hex"}, "encoding_format", "float or base64"),
        ({"pooling": "none"}, "pooling", "mean or last"),
        ({"truncate_prompt_tokens": 4}, "truncate_prompt_tokens", "not supported"),
    ],
)
def test_refusals(server, body, param, message):
    response = server.ask("/v1/embeddings", {"input": "a"} | body)
    assert (response.status, response.data["error"]["param"]) == (400, param)
    assert message in response.data["error"]["message"]


def test_a_checkpoint_without_a_head_serves_only_embeddings(serve):
    reference = json.loads((FIXTURES / "embedding_references.json").read_text())["sentence"]
    with serve("--max-output-bytes", 2000, model=FIXTURES / "sentence") as server:
        (item,) = server.ask("/v1/embeddings", {"input": reference["text"]}).data["data"]
        np.testing.assert_allclose(item["embedding"], reference["embedding"], atol=1e-4)
        assert "only embeddings" in server.ask("/v1/completions", {"prompt": "abc"}).data["error"]["message"]
        assert server.ask("/v1/embeddings", {"input": ["a"] * 20}).data["error"]["code"] == "output_too_large"
