"""Compares prompts and ids with transformers' apply_chat_template on random conversations.

MINF_BUILD=build python tests/unit/chat/compare_with_transformers.py MODEL [TEMPLATE_FILE ...]

MODEL's own template comes first. The exit status is 1 if a prompt differs; a refusal is only reported.
"""

import random
import sys
from pathlib import Path

from chat_reference import prompts, random_conversation
from transformers import PreTrainedTokenizerFast

CONVERSATIONS = 40
THINKING = {"default": {}, "on": {"enable_thinking": True}, "off": {"enable_thinking": False}}


def compare(model: str, template: str | None) -> tuple[int, int, set[str]]:
    """How many prompts are equal and how many differ, and mini-infer's errors where transformers has none."""
    # This class follows tokenizer.json, as mini-infer does. AutoTokenizer may put in rules of its own.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    generator = random.Random(0)
    equal, different, errors = 0, 0, set()
    for thinking, variables in THINKING.items():
        cases = [(template, random_conversation(generator)) for _ in range(CONVERSATIONS)]
        for (_, messages), ours in zip(cases, prompts(model, cases, thinking=thinking), strict=True):
            given = {"chat_template": template, "add_generation_prompt": True, **variables}
            try:
                text = tokenizer.apply_chat_template(messages, tokenize=False, **given)
                ids = tokenizer.apply_chat_template(messages, return_dict=False, **given)
            except Exception:  # a template can raise anything
                different += "error" not in ours
                continue
            if "error" in ours:
                errors.add(ours["error"].partition(".jinja: ")[2])
            else:
                same = ours == {"text": text, "ids": ids}
                equal, different = equal + same, different + (not same)
    return equal, different, errors


def main() -> int:
    model, *files = sys.argv[1:]
    status = 0
    for file in [None, *files]:
        equal, different, errors = compare(model, file and Path(file).read_text("utf-8"))
        print(f"{file or model}: {equal} equal, {different} different", *sorted(errors), sep="\n  ")
        status |= different > 0
    return status


if __name__ == "__main__":
    sys.exit(main())
