"""Compares ids with the `tokenizers` library on seeded random text, settings and merges.

As a script it checks every code point, and then the fixtures and any other tokenizers on much more text:
MINF_BUILD=build python tests/unit/tokenizer/test_tokenizer_against_library.py [TOKENIZER_JSON ...]
"""

import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

ROOT = Path(__file__).parents[3]
FIXTURES = sorted((ROOT / "tests/fixtures/tokenizers").glob("*/tokenizer.json"))
TEXTS = json.loads((ROOT / "tests/fixtures/tokenizers/expected.json").read_bytes())["texts"]
FRAGMENTS = re.findall(r"<[^<>]*>|\w+|.", "".join(TEXTS), re.DOTALL)
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
SCRIPTS = list(map(chr, [*range(0xAC40), *range(0xF900, 0x1F000)]))  # with only a few Hangul syllables
COMPOSITES = [c for c in SCRIPTS if not unicodedata.is_normalized("NFD", c)]
JOINERS = [c for c in SCRIPTS if unicodedata.combining(c) or "\u1100" <= c <= "\u11c3"]
ADD_SPECIAL, SPECIAL_AS_TEXT = 1, 2
MARK = "\u2581"


def characters(code_points):
    return [chr(c) for c in code_points if 0 < c < 0xD800 or 0xE000 <= c < 0x110000]


def table_edges():
    """Both sides of every boundary in the tables of exceptions."""
    numbers = re.findall(r"0x(\w+)", (ROOT / "loaders/tokenizer/unicode_tables.h").read_text())
    return characters(sorted({int(number, 16) + step for number in numbers for step in (-1, 0, 1)}))


def assert_same_ids(library, texts, flags=0, path=None):
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            path = Path(folder, "tokenizer.json")
            library.save(str(path))
        records = Path(folder, "texts")
        records.write_bytes(b"".join(struct.pack("=I", len(data)) + data for data in map(str.encode, texts)))
        driver = Path(os.environ.get("MINF_BUILD", ROOT / "build"), "bin/tokenizer_driver")
        lines = subprocess.check_output([driver, path, records, str(flags)]).splitlines()
    library.no_truncation()
    library.encode_special_tokens = bool(flags & SPECIAL_AS_TEXT)
    for text, line in zip(texts, lines, strict=True):
        [expected] = library.encode_batch_fast([text], add_special_tokens=bool(flags & ADD_SPECIAL))
        assert list(map(int, line.split())) == expected.ids, ascii(text)


def byte_tokenizer(merges=(), steps=(), regex=True, prefix_space=False):
    tokens = dict.fromkeys([*ALPHABET, *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, list(merges)))
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space, use_regex=regex)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    return tokenizer


def check_texts(path, count):
    rng, edges = random.Random(1), table_edges()
    sources = [
        lambda: rng.choice(FRAGMENTS),
        lambda: rng.choice(f" \n\r\t'sS1a{MARK}"),
        lambda: rng.choice(edges),
        lambda: "".join(characters([rng.randrange(rng.choice([0x80, 0x800, 0x20000, 0x110000]))])),
    ]
    texts = [
        "".join(s() for s in rng.choices(sources, [4, 3, 1, 1], k=rng.randrange(30))) for _ in range(count)
    ]
    for flags in (0, ADD_SPECIAL | SPECIAL_AS_TEXT):
        assert_same_ids(Tokenizer.from_file(str(path)), texts, flags, path)


def check_characters(sample):
    def compare(library, probe):
        assert_same_ids(library, ["".join(map(probe, sample[i : i + 50])) for i in range(0, len(sample), 50)])

    # Each probe merges with whatever byte follows it in its word, which makes boundaries visible.
    merges = [(probe, byte) for probe in "a1!" for byte in ALPHABET]
    compare(byte_tokenizer(merges), lambda c: f"a{c}\n1{c}\n!{c}\n")
    compare(byte_tokenizer(merges, [pre_tokenizers.Digits(True)], regex=False), lambda c: f"!{c}")
    for group in (r"\p{L}\s", r"\p{N}\p{Lu}\p{M}", r"\p{Ll}\p{Lm}\p{P}\d", r"\p{Lo}\p{S}\p{Z}\p{Lt}\p{Mn}"):
        removal = pre_tokenizers.Split(Regex(f"[{group}]+"), "removed")
        compare(byte_tokenizer(steps=[removal], regex=False), lambda c: c)
    words = byte_tokenizer(regex=False)
    words.add_tokens([AddedToken("<>", single_word=True, rstrip=True)])
    compare(words, lambda c: f".<>{c}")
    composing = byte_tokenizer(regex=False)
    composing.normalizer = normalizers.NFC()
    decompose = normalizers.NFD().normalize_str
    compare(composing, lambda c: f"{c}\u0307\u0334.a\u0345{c}.\uac00{c}.{decompose(c)}.")


def check_merges(seed):
    """Ranks in any order, with repeats, so that a merge can make a pair of lower rank than its own."""
    rng, tokens, merges = random.Random(seed), list("abc"), []
    for _ in range(40):
        merges.append((rng.choice(tokens[:12]), rng.choice(tokens[:12])))
        tokens.append("".join(merges[-1]))
    rng.shuffle(merges)
    texts = ["".join(rng.choices(tokens, k=rng.choice([1, 1, 3, 30]))) for _ in range(100)]
    assert_same_ids(byte_tokenizer(merges), texts)


def check_added_tokens(seed):
    rng = random.Random(seed)

    def text(length):
        return "".join(rng.choices(["a", "b", " ", " ", "\n", ".", "e\u0301", "\u00a0"], k=length))

    library = byte_tokenizer(prefix_space=rng.random() < 0.5)
    if rng.random() < 0.5:
        library.normalizer = normalizers.NFC()
    for content in dict.fromkeys(text(rng.randrange(1, 4)) for _ in range(6)):
        switches = {name: rng.random() < 0.3 for name in ("single_word", "rstrip", "normalized", "special")}
        # The library panics if a token that is white space strips left within another's rstrip.
        library.add_tokens(
            [AddedToken(content, lstrip=rng.random() < 0.3 and not content.isspace(), **switches)]
        )
    assert_same_ids(library, [text(rng.randrange(20)) for _ in range(100)], rng.choice([0, SPECIAL_AS_TEXT]))


def check_pieces(seed):
    """SentencePiece-style BPE in every spelling, with merges across spaces and characters without a token."""
    rng, tokens, merges = random.Random(seed), [*"ab1\u00e9", MARK, MARK], []
    falls_back = rng.random() < 0.6
    if rng.random() < 0.2:
        tokens += ["<0x0A>", "<unk>"]
    for _ in range(rng.choice([5, 30])):
        merges.append((rng.choice(tokens[:14]), rng.choice(tokens[:14])))
        tokens.append("".join(merges[-1]))
    tokens = dict.fromkeys([*tokens, "<unk>", " ", *(f"<0x{byte:02X}>" for byte in range(256))])
    unknown = {"unk_token": "<unk>", "fuse_unk": rng.random() < 0.5} if rng.random() < 0.7 else {}
    vocabulary = {token: i for i, token in enumerate(tokens)}
    library = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=falls_back, **unknown))

    replace = normalizers.Replace(" ", MARK)
    older = normalizers.Sequence([normalizers.Prepend(MARK), replace])
    scheme = rng.choice(["always", "first", "never"])
    metaspace = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=rng.random() < 0.4)
    library.normalizer, library.pre_tokenizer = rng.choice(
        [
            (older, None),
            (older, None),
            (older, metaspace),
            (replace, pre_tokenizers.Split(" ", "merged_with_previous")),
            (None, metaspace),
            (None, metaspace),
            (normalizers.NFC(), pre_tokenizers.Sequence([pre_tokenizers.Digits(True), metaspace])),
        ]
    )

    def text(length, parts=("a", "b", "1", " ", " ", MARK, "\n", "\u00e9", "e\u0301", "\u2501", "<0x0A>")):
        return "".join(rng.choices(parts, k=length))

    # Of two tokens that normalize to the same text, the library finds either.
    for content in {c.replace(MARK, " "): c for c in (text(rng.randrange(1, 4)) for _ in range(3))}.values():
        switches = {name: rng.random() < 0.4 for name in ("single_word", "rstrip", "normalized", "special")}
        library.add_tokens(
            [AddedToken(content, lstrip=rng.random() < 0.3 and not content.isspace(), **switches)]
        )
    assert_same_ids(library, [text(rng.randrange(30)) for _ in range(100)], rng.choice([0, SPECIAL_AS_TEXT]))


def check_composition(seed):
    """Decomposed characters with their parts shuffled among marks, Hangul jamo and each other."""
    rng, library = random.Random(seed), byte_tokenizer(regex=False)
    library.normalizer = normalizers.NFC()

    def text():
        wholes = rng.choices(COMPOSITES, k=2)
        parts = [*wholes, *unicodedata.normalize("NFD", "".join(wholes)), *rng.choices(JOINERS, k=3)]
        return "".join(rng.choices(parts, k=rng.choice([3, 6, 40])))

    assert_same_ids(library, [text() for _ in range(100)])


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.parent.name)
def test_random_text(path):
    check_texts(path, 500)


def test_characters_on_which_unicode_versions_differ():
    near_spaces = [*range(0x100), 0x1680, 0x180E, *range(0x2000, 0x2061), 0x3000, 0xFEFF]
    check_characters(characters(near_spaces) + table_edges())


@pytest.mark.parametrize("check", [check_merges, check_added_tokens, check_composition])
def test_random_tokenizers(check):
    for seed in range(20):
        check(seed)


def test_random_pieces():
    for seed in range(100):
        check_pieces(seed)


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for tokenizer_path in [*FIXTURES, *sys.argv[1:]]:
        check_texts(tokenizer_path, 50_000)
    for random_seed in range(1000):
        check_merges(random_seed)
        check_added_tokens(random_seed)
        check_composition(random_seed)
        check_pieces(random_seed)
    check_characters(characters(range(0x110000)))
    print("All ids are equal.")
