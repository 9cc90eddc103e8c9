"""Writes unicode_tables.h by asking the `tokenizers` library about every code point.

Usage: python loaders/tokenizer/make_unicode_tables.py
Needs Python 3.11, whose Unicode 14 is the oldest that PCRE2 and utf8proc may have, and unicodedata2, which
stands for the newest.
"""

import importlib
import itertools
import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
NEWEST = importlib.import_module("unicodedata2")


def regex_categories() -> dict[str, str]:
    """Each character's general category in the library's regular expressions."""
    text = "".join(CHARACTERS)
    found: dict[str, str] = {}
    for name in sorted({unicodedata.category(c) for c in CHARACTERS}):
        keep_matches = pre_tokenizers.Split(Regex(rf"\p{{{name}}}+"), "removed", invert=True)
        for piece, _ in keep_matches.pre_tokenize_str(text):
            found.update(dict.fromkeys(piece, name))
    return found


def runs(characters: Iterable[str]) -> list[tuple[int, int]]:
    groups = itertools.groupby(enumerate(sorted(map(ord, characters))), lambda pair: pair[1] - pair[0])
    return [(members[0][1], members[-1][1]) for members in (list(group) for _, group in groups)]


def stand_ins(categories: dict[str, str]) -> list[tuple[int, ...]]:
    disputed = {c for c in CHARACTERS if not unicodedata.category(c) == NEWEST.category(c) == categories[c]}
    agreed = {(categories[c], len(c.encode())): ord(c) for c in CHARACTERS if c not in disputed}
    kinds = {c: (categories[c], len(c.encode())) for c in disputed}
    return sorted(
        (*run, agreed[kind])
        for kind in set(kinds.values())
        for run in runs(c for c in kinds if kinds[c] == kind)
    )


def extra_digits(categories: dict[str, str]) -> list[tuple[int, int]]:
    digits = pre_tokenizers.Digits(individual_digits=True)
    others = (c for c in CHARACTERS if categories[c][0] != "N" and NEWEST.category(c)[0] == "N")
    return runs(c for c in others if len(digits.pre_tokenize_str(c + c)) == 2)


def unsettled() -> list[tuple[int, int]]:
    """Characters that NFC replaces, reorders or joins to the one before."""
    nfc, nfd = normalizers.NFC().normalize_str, normalizers.NFD().normalize_str
    found: set[str] = set()
    for c in CHARACTERS:
        # U+0345 has the highest combining class and U+0334 the lowest, so any other mark moves past one.
        probe = "\u0345" + c + "\u0334"
        if nfc(c) != c or (nfd(probe) != "\u0345" + nfd(c) + "\u0334" and unicodedata.combining(nfd(c)[0])):
            found.add(c)
        if nfc(c) == c:
            found.update(nfd(c)[1:])
    return runs(found)


def table(declaration: str, rows: Iterable[tuple[int, ...]]) -> str:
    items = " ".join("{" + ",".join(f"0x{value:X}" for value in row) + "}," for row in rows)
    body = textwrap.fill(items, 110, initial_indent="  ", subsequent_indent="  ")
    return f"static const CodeRange {declaration}[] = {{\n{body}\n}};\n"


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit("run this with Python 3.11")
    categories = regex_categories()
    Path(__file__).with_name("unicode_tables.h").write_text(
        f"// Written by make_unicode_tables.py from tokenizers {tokenizers.__version__}, for libraries with "
        f"Unicode 14.0.0 to {NEWEST.unidata_version}.\n"
        "#pragma once\n\n#include <stdint.h>\n\n"
        "typedef struct {\n  uint32_t first, last, stand_in;\n} CodeRange;\n\n// clang-format off\n"
        + table("DISPUTED", stand_ins(categories))
        + table("EXTRA_DIGITS", ((*run, 0) for run in extra_digits(categories)))
        + table("UNSETTLED", ((*run, 0) for run in unsettled())).replace(",0x0}", ",0}")
        + "// clang-format on\n"
    )


if __name__ == "__main__":
    main()
