"""Text and JSON Lines files as people save them."""

import codecs
import gzip
import json

import pytest

LINES = ["She said “yes” to the café.", "日本語 and 😀 too.", "The end."]
TEXT = "".join(f"{line}\n" for line in LINES)
RECORDS = "".join(json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in LINES)

ENCODINGS = {
    "utf-8-bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32-le": lambda text: codecs.BOM_UTF32_LE + text.encode("utf-32-le"),
    "utf-32-be": lambda text: codecs.BOM_UTF32_BE + text.encode("utf-32-be"),
}
LINE_ENDS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r", 1).replace("\n", "\r\n", 1).encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
LAYOUTS = {
    "no-final-newline": lambda text: text[:-1].encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "joined-files": lambda text: b"".join(
        line.encode("utf-8-sig") for line in text.splitlines(keepends=True)
    ),
}


@pytest.mark.parametrize(("name", "text"), [("in.txt", TEXT), ("in.jsonl", RECORDS)], ids=["text", "jsonl"])
def test_score_gives_the_clean_files_result(cli, tiny, tmp_path, name, text):
    path = tmp_path / name
    path.write_bytes(text.encode())
    clean = cli.records("score", tiny, "-f", path)
    assert [record["text"] for record in clean] == LINES
    for form, save in {**ENCODINGS, **LINE_ENDS, **LAYOUTS}.items():
        path.write_bytes(save(text))
        assert cli.records("score", tiny, "-f", path) == clean, form


def test_perplexity_gives_the_clean_files_result(cli, tiny):
    clean = cli.json("perplexity", tiny, stdin=TEXT)["logprob"]
    for form, save in {**ENCODINGS, **LINE_ENDS}.items():
        assert cli.json("perplexity", tiny, stdin=save(TEXT))["logprob"] == clean, form


def test_carriage_returns_are_dropped_with_a_notice_or_kept_on_request(cli, tiny, oracle):
    saved = LINE_ENDS["crlf"](TEXT)
    assert "CRLF" in cli("perplexity", tiny, stdin=saved).stderr
    assert cli.json("perplexity", tiny, "--keep-cr", stdin=saved)["total_tokens"] == len(
        oracle.encode(saved.decode())
    )


@pytest.mark.parametrize("form", ENCODINGS)
def test_characters_survive_the_ends_of_reads(cli, tiny, oracle, tmp_path, form):
    text = "😀" * 40_000  # after a two-byte mark, every 64 KiB falls within a character
    (tmp_path / "in.txt").write_bytes(ENCODINGS[form](text))
    assert cli.json("tokenize", tiny, "-f", tmp_path / "in.txt")["tokens"] == oracle.encode("😀") * 40_000


def test_lines_survive_the_ends_of_reads(cli, tiny, tmp_path):
    records = [{"text": "a", "id": i, "padding": "é" * (i * 7919 % 50_000)} for i in range(30)]
    (tmp_path / "in.jsonl").write_bytes("".join(f"{json.dumps(r)}\r\n" for r in records).encode())
    nothing = {"logprob": 0, "scored_tokens": 0, "perplexity": None}
    assert cli.records("score", tiny, "-f", tmp_path / "in.jsonl") == [r | nothing for r in records]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xff\xfea\0\x3d\xd8b\0", "byte offset 4"),
        (b"\xff\xfea\0b", "ends within a character"),
    ],
    ids=["surrogate", "cut"],
)
def test_broken_utf16_is_located(cli, tiny, data, message):
    for command in ("tokenize", "score"):
        assert message in cli.error(command, tiny, stdin=data)


@pytest.mark.parametrize(
    "data",
    [TEXT.encode("utf-16-le"), b"\0a\0\n" * 9, gzip.compress(TEXT.encode(), mtime=0)],
    ids=["le", "be", "gzip"],
)
def test_nul_bytes_get_one_notice(cli, tiny, data):
    for command in ("tokenize", "score"):
        notices = cli(command, tiny, stdin=data, status=None).stderr
        assert notices.count("has NUL bytes; if it is UTF-16 without a byte-order mark") == 1
        assert "save it as UTF-8" in notices


@pytest.mark.parametrize("command", [("run", "-n", 1), ("tokenize",), ("perplexity",)])
def test_records_that_are_read_as_one_text_get_a_notice(cli, tiny, tmp_path, command):
    for name, kind in [("in.jsonl", "JSON Lines"), ("in.CSV", "a table")]:
        (tmp_path / name).write_text(TEXT)
        assert f"one plain text, not as {kind}" in cli(*command, tiny, "-f", tmp_path / name).stderr
    assert "not as JSON Lines" in cli(*command, tiny, stdin=RECORDS).stderr
    assert "plain text" not in cli(*command, tiny, stdin='{"name": "Emma",\n "age":').stderr


def test_each_kind_of_line_end_ends_a_record(cli, tiny):
    assert [record["text"] for record in cli.records("score", tiny, stdin="a\rb\rc\n")] == ["a", "b", "c"]


def test_a_records_control_characters_are_escaped(cli, tiny):
    record = {"text": "a\x9b2J", "\x85": ["\x7f\u2028"]}
    out = cli("score", tiny, "--format", "jsonl", stdin=json.dumps(record, ensure_ascii=False)).stdout
    assert out[:-1].isprintable()
    assert json.loads(out).items() >= record.items()


def test_a_nul_stays_in_its_line(cli, tiny):
    assert [record["text"] for record in cli.records("score", tiny, stdin=b"\0a\0\rb\0")] == ["\0a\0", "b\0"]


def test_crlf_is_one_line_end_even_across_reads(cli, tiny, tmp_path):
    (tmp_path / "in.txt").write_bytes(b" " * 65535 + b"\r\n\r\n\r\xff")
    assert [record["line"] for record in cli.records("score", tiny, "-f", tmp_path / "in.txt", status=1)] == [
        4
    ]


def test_invalid_utf8_is_located(cli, tiny):
    assert "byte offset 3" in cli.error("run", tiny, stdin=b"caf\xe9 au lait")
    assert "byte offset 6" in cli.error("perplexity", tiny, stdin=codecs.BOM_UTF8 + b"caf\xe9")
    assert "byte offset 1" in cli.error("tokenize", tiny, "-p", b"a\xed\xa0\x80")
    before, bad, after = cli.records("score", tiny, stdin=b"a b\ncaf\xe9\na b\n", status=1)
    assert before["logprob"] == pytest.approx(after["logprob"], rel=1e-3)
    assert bad["line"] == 2
    assert "byte offset 3" in bad["error"]


def test_empty_file_has_no_records(cli, tiny):
    result = cli("score", tiny)
    assert result.stdout == ""
    assert "is empty" in result.stderr


@pytest.mark.parametrize("command", ["run", "tokenize", "perplexity", "score"])
def test_unreadable_files_are_named(cli, tiny, tmp_path, command):
    assert f"{tmp_path}/absent: No such file" in cli.error(command, tiny, "-f", tmp_path / "absent")
    assert "is a folder" in cli.error(command, tiny, "-f", tmp_path)
