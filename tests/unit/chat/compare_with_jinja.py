"""Counts the templates that render as in Jinja, set up as transformers does, on chat_conversations.py.

MINF_BUILD=build python tests/unit/chat/compare_with_jinja.py TEMPLATE_FILE ...

A template is `equal` if every conversation gives Jinja's text, or fails in both. It is `lenient` if it also
renders some that Jinja fails on. The exit status is 1 if a text is `wrong`; a refusal is only reported.
"""

import sys
from collections import Counter
from pathlib import Path

from chat_conversations import PLAIN, WITH_TOOLS
from chat_reference import both_renderings


def judge(pairs: list[tuple[dict[str, str], dict[str, str]]]) -> tuple[str, str]:
    if any(ours != theirs for ours, theirs in pairs if "text" in ours and "text" in theirs):
        return "wrong", ""
    for ours, theirs in pairs:
        if "error" in ours and "text" in theirs:
            return "refused", ours["error"]
    for ours, theirs in pairs:
        if "text" in ours and "error" in theirs:
            return "lenient", theirs["error"]
    if all("error" in theirs for _, theirs in pairs):
        return "failing in both", pairs[0][1]["error"]
    return "equal", ""


def main() -> int:
    files = sys.argv[1:]
    templates = [Path(file).read_text("utf-8") for file in files]
    status = 0
    for kind, variables in {"plain": PLAIN, "with tools": WITH_TOOLS}.items():
        verdicts = [judge(pairs) for pairs in both_renderings(templates, variables)]
        # A template may print the time to the second. Alone, its two renderings are a moment apart.
        for index, template in enumerate(templates):
            if verdicts[index][0] == "wrong" and "strftime_now" in template:
                verdicts[index] = judge([both_renderings([template], [given])[0][0] for given in variables])
        for file, (verdict, reason) in zip(files, verdicts, strict=True):
            if verdict != "equal":
                print(f"{file}, {kind}: {verdict} {reason}")
        counts = Counter(verdict for verdict, _ in verdicts)
        print(f"{kind}, {len(variables)} conversations:", dict(counts))
        status |= "wrong" in counts
    return status


if __name__ == "__main__":
    sys.exit(main())
