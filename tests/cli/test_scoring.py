"""`perplexity` and `score`."""

import json
import math

import pytest
from cli_oracle import PASSAGE
from cli_terminal import read_until

EXACT = ("--dtype", "f32")
LINES = PASSAGE.splitlines()


def near(value, tokens=1):
    return pytest.approx(value, abs=2e-4 * tokens)


@pytest.fixture
def score(cli, tiny):
    """Scores records, or lines given as they are, as JSON Lines."""

    def run(records, *flags, status=0):
        lines = "".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in records)
        return cli.records("score", tiny, "--format", "jsonl", *EXACT, *flags, stdin=lines, status=status)

    return run


@pytest.mark.parametrize(
    ("window", "stride", "scored"),
    [(16, 8, 36), (16, 16, 34), (16, 1, 36), (16, 15, 36), (2, 2, 18), (36, 36, 35), (37, 37, 36)],
)
def test_perplexity_scores_each_token_once(cli, tiny, oracle, device, window, stride, scored):
    ids = oracle.encode(PASSAGE)[:37]
    flags = ("--window", window, "--stride", stride, "--device", device, *EXACT)
    result = cli.json("perplexity", tiny, "-p", oracle.decode(ids), *flags)
    assert (result["scored_tokens"], result["total_tokens"]) == (scored, 37)
    assert result["perplexity"] == pytest.approx(
        math.exp(-oracle.sliding(ids, window, stride).mean()), rel=1e-4
    )
    assert f"window {window}, stride {stride}, no BOS" in result["convention"]


def test_perplexity_defaults_to_half_the_context(cli, tiny, oracle, device):
    ids = oracle.encode(PASSAGE * 9)
    assert len(ids) > oracle.context
    expected = math.exp(-oracle.sliding(ids, oracle.context, oracle.context // 2).mean())
    report = cli("perplexity", tiny, "--device", device, *EXACT, stdin=PASSAGE * 9).stdout
    assert float(report.split()[1]) == pytest.approx(expected, rel=1e-4)
    assert f"window {oracle.context}, stride {oracle.context // 2}" in report


def test_perplexity_with_bos(cli, tiny, oracle):
    result = cli.json("perplexity", tiny, "-p", "a", "--add-bos", *EXACT)
    assert (result["scored_tokens"], result["bos_added"]) == (1, True)
    assert result["logprob"] == near(oracle.logprobs([oracle.bos, *oracle.encode("a")]).sum())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("perplexity", "-p", ""), 1, "at least 2 tokens"),
        (("perplexity", "-p", "a"), 1, "at least 2 tokens"),
        (("perplexity", "-p", PASSAGE, "--window", 8, "--stride", 9), 2, "above the window"),
        (("perplexity", "-p", PASSAGE, "--window", 9999), 2, "longer than the context"),
        (("perplexity", "-p", PASSAGE, "--context", 9999), 2, "positions"),
        (("score", "--window", 8, "--stride", 8), 2, "below the window"),
    ],
)
def test_impossible_requests(cli, tiny, words, status, message):
    assert message in cli.error(*words, tiny, status=status)


def test_score_lines(cli, tiny, oracle, device):
    lines = [*LINES, ' "quoted" \\ \t\x1b\0 é\u2028 ']
    records = cli.records("score", tiny, "--device", device, *EXACT, stdin="\n".join(lines))
    for line, record in zip(lines, records, strict=True):
        values = oracle.logprobs(oracle.encode(line))
        assert record == {
            "text": line,
            "logprob": near(values.sum(), len(values)),
            "scored_tokens": len(values),
            "perplexity": pytest.approx(math.exp(-values.mean()), rel=2e-4),
        }


def test_order_holds_over_many_steps(score, oracle, device):
    words = PASSAGE.split()
    texts = [" ".join(words[: 2 + 7 * i % 40]) for i in range(40)]
    expected = [oracle.sliding(oracle.encode(text), 32, 16) for text in texts]
    flags = ("--window", 32, "--step-tokens", 50, "--device", device)
    records = score([{"id": i, "text": texts[i % 40]} for i in range(80)], *flags)
    assert [record["id"] for record in records] == list(range(80))
    for record, values in zip(records, expected * 2, strict=True):
        assert (record["logprob"], record["scored_tokens"]) == (near(values.sum(), len(values)), len(values))


def test_texts_with_nothing_to_score(score, oracle):
    for record in score([{"text": ""}, {"text": "a"}], "--per-token", "--per-word"):
        assert (record["logprob"], record["scored_tokens"], record["perplexity"]) == (0, 0, None)
        assert len(record["tokens"]) == len(record["words"]) == len(record["text"])
    (record,) = score([{"text": "a"}], "--add-bos", "--per-token")
    assert record["logprob"] == near(oracle.logprobs([oracle.bos, *oracle.encode("a")]).sum())
    assert [token["text"] for token in record["tokens"]] == ["a"]


def test_continuations(score, oracle, device):
    context = "She had not been long in the"
    ids = oracle.encode(context)
    likeliest = oracle.decode(oracle.greedy(ids, 2))
    pairs = [(context, likeliest), (context, " zebra"), (context + " ", "zebra")]
    records = score([{"context": c, "continuation": k} for c, k in pairs], "--device", device)
    for pair, record in zip(pairs, records, strict=True):
        values = oracle.logprobs(oracle.encode("".join(pair)))[len(ids) - 1 :]
        assert (record["logprob"], record["scored_tokens"]) == (near(values.sum(), len(values)), len(values))
    assert [record["greedy"] for record in records] == [True, False, False]


def test_a_continuation_sees_a_full_window_of_a_long_context(score, oracle):
    (record,) = score([{"context": PASSAGE.strip(), "continuation": " and then"}], "--window", 16)
    values = oracle.logprobs(oracle.encode(PASSAGE.strip() + " and then")[-16:])[-2:]
    assert (record["logprob"], record["scored_tokens"]) == (near(values.sum(), 2), 2)


def test_a_long_continuation_is_scored_whole(score, oracle):
    (record,) = score([{"context": LINES[0], "continuation": " " + PASSAGE}], "--window", 16, "--per-token")
    expected = oracle.encode(f"{LINES[0]} {PASSAGE}")[len(oracle.encode(LINES[0])) :]
    assert [token["id"] for token in record["tokens"]] == expected
    assert record["scored_tokens"] == len(expected)


def test_tokens(score, oracle, device):
    text = LINES[0]
    ids = oracle.encode(text)
    first, *rest = score([{"text": text}], "--top-logprobs", 2, "--device", device)[0]["tokens"]
    assert (first["id"], first["logprob"], first["rank"]) == (ids[0], None, None)
    for token, target, row in zip(rest, ids[1:], oracle.distributions(ids[:-1]), strict=True):
        assert (token["id"], token["text"]) == (target, text[token["start"] : token["end"]])
        assert token["logprob"] == pytest.approx(row[target], abs=2e-3)
        assert 1 + (row > row[target] + 1e-4).sum() <= token["rank"] <= (row > row[target] - 1e-4).sum()
        assert [top["id"] for top in token["top_logprobs"]] == list((-row).argsort()[:2])


def test_words(score):
    text = " Naïve  readers,\u00a0日本語\tsaid so. \n"
    (record,) = score([{"text": text}], "--per-word", "--per-token", "--add-bos", "--window", 8)
    assert [word["text"] for word in record["words"]] == text.split()
    tokens = record["tokens"]
    for word in record["words"]:
        assert text.encode()[word["start"] : word["end"]].decode() == word["text"]
        own, tokens = tokens[: word["token_count"]], tokens[word["token_count"] :]
        assert own[0]["start"] <= word["start"]
        assert own[-1]["end"] == word["end"] or not tokens
        assert word["logprob"] == pytest.approx(sum(token["logprob"] for token in own))
    assert tokens == []


def test_other_fields_pass_through_as_written(cli, tiny):
    fields = [
        '"id": 123456789012345678901234567890',
        '"x":1.10',
        '"a\\u0000b": {"k": ["}", ",", "\\"", null]}',
    ]
    line = f' {{ {fields[0]},"logprob": 7, "text": "a b",{fields[1]},\t{fields[2]}}} '
    out = cli("score", tiny, "--format", "jsonl", stdin=line).stdout
    assert all(field in out for field in fields)
    assert out.count('"logprob"') == 1
    assert json.loads(out)["logprob"] < 0


def test_escapes_are_decoded(cli, tiny, oracle):
    text = 'a"\\/\b\f\n\r\t\0é\U0001d800\U0002dc00\ufffd'
    line = '{"t\\u0065xt":' + json.dumps(text).replace("/", "\\/") + ', "x": [NaN,\t-Infinity, 1E+2]}'
    (record,) = cli.records("score", tiny, "--format", "jsonl", "--per-token", stdin=line + "\n")
    assert [token["id"] for token in record["tokens"]] == oracle.encode(text)
    assert record["x"][1:] == [-math.inf, 100]


BAD_LINES = [
    ("plain words", "not a JSON object"),
    ('["a"]', "not a JSON object"),
    ('{"text": "a b"', "does not end"),
    ('{"text": "a b"} x', "byte offset"),
    ('{"text": "a b",}', "byte offset"),
    ("{'text': \"a b\"}", "not valid JSON"),
    ('{"text": "a\tb"}', "control character"),
    ('{"text": "a b", "deep": ' + "[" * 999 + "]" * 999 + "}", "too deep"),
    ('{"text": "a \\ud83d b"}', "surrogate"),
    ('{"text": "a \\ud83d', "does not end"),
    ('{"text": "C:\\data"}', "unknown escape"),
    ('{"text": "a b", "n": 01}', "byte offset 22"),
    ('{"text": "a b", "n": [1.]}', "expected a digit"),
    ("{}", 'no field "text"'),
    ('{"Text": "a b"}', 'no field "text"'),
    ('{"text": 5}', '"text" must be a string'),
    ('{"text": null}', '"text" must be a string'),
    ('{"context": "a"}', 'no field "continuation"'),
    ('{"text": "a", "continuation": " b"}', 'no field "context"'),
    ('{"context": "", "continuation": "a b"}', "--add-bos"),
    ('{"context": "a", "continuation": ""}', "adds no token"),
]


def test_a_bad_line_yields_an_error_and_the_rest_go_on(score):
    good = {"text": f"😀 {LINES[1]}"}
    (expected,) = score([good])
    records = score([line for bad, _ in BAD_LINES for line in (bad, "", good)], status=1)
    assert len(records) == 2 * len(BAD_LINES)
    for i, (_, message) in enumerate(BAD_LINES):
        assert message in records[2 * i]["error"]
        assert records[2 * i]["line"] == 3 * i + 1
        assert "logprob" not in records[2 * i]
        assert records[2 * i + 1]["logprob"] == pytest.approx(expected["logprob"], rel=1e-4)


def test_an_error_record_keeps_its_fields(score):
    assert score([{"id": 7}], status=1)[0]["id"] == 7


def test_a_field_named_line_gives_way_only_to_an_errors(cli, tiny):
    lines = '{"line": "x", "text": "a b"}\n{"line": "y", "id": 7}\n'
    output = cli("score", tiny, "--format", "jsonl", stdin=lines, status=1).stdout
    good, bad = (json.loads(line, object_pairs_hook=list) for line in output.splitlines())
    assert good[0] == ("line", "x")
    assert [pair for pair in bad if pair[0] != "error"] == [("id", 7), ("line", 2)]


def test_format_goes_by_the_files_name(cli, tiny, tmp_path):
    line = '{"text": "a b"}'
    for name in ("in.JSONL", "in.txt"):
        (tmp_path / name).write_text(line)
    assert cli.records("score", tiny, "-f", tmp_path / "in.JSONL")[0]["text"] == "a b"
    assert cli.records("score", tiny, "-f", tmp_path / "in.JSONL", "--format", "text")[0]["text"] == line
    assert "--format jsonl" in cli("score", tiny, "-f", tmp_path / "in.txt").stderr


def test_score_answers_before_its_input_ends(cli, tiny):
    with cli.start("score", tiny, bufsize=0) as process:
        for line in LINES:
            process.stdin.write(f"{line}\n".encode())
            assert json.loads(read_until(process.stdout.fileno(), b"\n"))["text"] == line
        process.stdin.close()
        assert process.wait() == 0


def test_many_blocks_of_lines(cli, tiny, device):
    lines = ["" if i % 1000 == 0 else str(i % 7 if i % 50 else i) for i in range(5000)]
    records = cli.records(
        "score", tiny, "--device", device, stdin="\n".join(lines).encode() + b"\n\xff", status=1
    )
    assert [record["text"] for record in records[:-1]] == [line for line in lines if line]
    assert records[-1]["line"] == 5001


def test_results_are_not_appended_to_the_input(cli, tiny, tmp_path):
    path = tmp_path / "in.txt"
    path.write_text(PASSAGE)
    with path.open("ab") as out:
        assert "is also the output" in cli.error("score", tiny, "-f", path, stdout=out)
    assert path.read_text() == PASSAGE


def test_a_context_beside_a_text_gets_one_notice(cli, tiny):
    lines = '{"context": "My dear Miss", "text": " Woodhouse"}\n' * 2
    assert cli("score", tiny, "--format", "jsonl", stdin=lines).stderr.count('"continuation"') == 1


def test_a_moved_boundary_is_marked(score, oracle):
    pairs = [("She s", "ome came"), ("She some", " came"), ("She some ", "came")]
    records = score([{"context": c, "continuation": k} for c, k in pairs])
    assert [record.get("boundary_moved") for record in records] == [True, None, None]
    assert records[0]["logprob"] == near(oracle.logprobs(oracle.encode("She some came"))[-1])
