"""What the calls return. Log-probabilities are in nats, and are the model's own, before sampling."""

import json
import math
from ctypes import byref, c_size_t
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from ._library import Sizes, quick

LARGEST_EXPONENT = 709  # whose power of e is still a float


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of one of the tools, with arguments that are valid by its schema."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Generation:
    """A prompt's continuation."""

    text: str
    tokens: list[int]
    prompt_tokens: list[int]
    finish_reason: str  # "stop", "tool_calls" or "length"
    seed: int  # with the same options, it draws these tokens again
    logprobs: list[float]  # of each of `tokens`; empty without `logprobs` or `top_logprobs`
    ranks: list[int]  # likewise; 1 is the likeliest
    top_logprobs: list[dict[int, float]]  # the likeliest ids at each of `tokens`, best first
    reasoning: str = ""  # with `split_reasoning`
    tool_calls: list[ToolCall] = field(default_factory=list)  # without one that was cut short

    def __setstate__(self, state: list[Any]) -> None:
        values: list[Any] = [*state, "", []]  # 0.1 lacked the last two
        for known, value in zip(fields(self), values, strict=False):
            object.__setattr__(self, known.name, value)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of its conversation."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in self.tool_calls
        ]
        more = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {
            key: value for key, value in more.items() if value
        }


@dataclass(frozen=True, slots=True)
class Piece:
    """Text that a stream has added to the continuation of prompt `index`. Its last piece has the `result`."""

    index: int
    text: str
    result: Generation | None
    reasoning: str = ""  # what was added to it, with `split_reasoning`


@dataclass(frozen=True, slots=True)
class Word:
    """A run of characters between white space, with the sum over its tokens. Offsets count UTF-8 bytes."""

    text: str
    start: int
    end: int
    logprob: float | None  # of the scored tokens, if there are any
    token_count: int
    scored_tokens: int
    surprisal_bits: float | None  # only if the whole word was scored


class Source(NamedTuple):
    """Where a score's tokens lie. It is kept packed, since most scores are never asked."""

    text: bytes = b""
    offsets: bytes = b""  # size_t [tokens, 2], which is unsigned long
    listed: int = 0  # the first token that is neither an added BOS nor context


@dataclass(frozen=True)
class Score:
    """A text's scores. `logprobs`, `ranks` and `top_logprobs` cover the last `scored_tokens` of `tokens`."""

    tokens: list[int]
    logprobs: list[float]
    ranks: list[int]
    top_logprobs: list[dict[int, float]]
    token_texts: list[str] = field(default_factory=list, compare=False)  # of each of `tokens`
    boundary_moved: bool = field(default=False, compare=False)  # not just the text's own tokens were scored
    # These follow from the lists. They are fields so that a DataFrame takes them.
    logprob: float = field(default=0.0, compare=False)
    scored_tokens: int = field(default=0, compare=False)
    perplexity: float = field(default=math.nan, compare=False)  # NaN if no token was scored
    greedy: bool = field(default=True, compare=False)  # whether each scored token was the likeliest
    _source = Source()

    def __post_init__(self) -> None:
        logprob, count = math.fsum(self.logprobs), len(self.logprobs)
        perplexity = math.nan if not count else math.exp(min(-logprob / count, LARGEST_EXPONENT))
        greedy = self.ranks.count(1) == len(self.ranks)
        vars(self).update(logprob=logprob, scored_tokens=count, perplexity=perplexity, greedy=greedy)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(vars(Score(*state)) if isinstance(state, list) else state)  # 0.1 pickled a list

    @cached_property
    def offsets(self) -> list[tuple[int, int]]:
        """The start and end of each of `tokens`, in the UTF-8 bytes of the context and text joined."""
        ends = memoryview(self._source.offsets).cast("L").tolist()
        return list(zip(ends[::2], ends[1::2], strict=True))

    @cached_property
    def words(self) -> list[Word]:
        """The text's words, as `score --per-word` gives them."""
        text, packed, token = self._source
        offsets = memoryview(packed).cast("L")[2 * token :]
        spans, count = Sizes(), c_size_t()
        try:
            quick.minf_split_words(
                text, len(text), bytes(offsets), len(offsets) // 2, byref(spans), byref(count)
            )
            rows = [spans[4 * index : 4 * index + 4] for index in range(count.value)]
        finally:
            quick.minf_free(spans)
        words, first = [], len(self.tokens) - self.scored_tokens
        for start, end, size, is_rest in rows:
            scored = self.logprobs[max(token - first, 0) : max(token + size - first, 0)]
            total = math.fsum(scored)
            bits = (0 - total) / math.log(2) if len(scored) == size and not is_rest else None
            spelt = text[start:end].decode(errors="replace")
            words.append(Word(spelt, start, end, total if scored else None, size, len(scored), bits))
            token += size
        return words
