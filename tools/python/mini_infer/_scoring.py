"""Cuts texts into windows, as the `score` command does, and joins the windows' results."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from ._errors import UsageError
from ._inputs import is_integer
from ._results import Generation, Piece, Score, Source
from ._worker import Request


class Encoded(NamedTuple):
    ids: "array[int]"
    first: int  # the first that is scored
    token_texts: list[str]
    source: Source
    boundary_moved: bool = False


def choose_windows(context: int, window: int | None, stride: int | None) -> tuple[int, int]:
    window = context if window is None else window
    if not is_integer(window) or not 2 <= window <= context:
        raise UsageError(f"window is {window!r}; it takes 2 to {context}, the context")
    stride = window // 2 if stride is None else stride
    if not is_integer(stride) or not 1 <= stride < window:
        raise UsageError(f"stride is {stride!r}; it takes 1 to {window - 1}, below the window")
    return int(window), int(stride)


def cut(texts: list[Encoded], window: int, stride: int) -> Iterator[Request]:
    """The requests that score each text's ids from its first position on."""
    numbers = count()
    for ids, start, *_ in texts:
        # A long context is entered as late as leaves its continuation the usual overlap, or a full window.
        first, begin = start, max(0, min(start - (window - stride), len(ids) - window))
        while first < len(ids):
            yield Request(next(numbers), ids[begin : begin + window], first - begin)
            first, begin = begin + window, begin + stride


def join(texts: list[Encoded], pieces: Iterable[Piece], report: Callable[[int], object]) -> list[Score]:
    """Tells `report` how many texts are done."""
    scores: list[Score] = []
    early: dict[int, Generation | None] = {}
    logprobs: list[float] = []  # these three are of the text that is next
    ranks: list[int] = []
    tops: list[dict[int, float]] = []

    def finish_complete_texts() -> None:
        nonlocal logprobs, ranks, tops
        while len(scores) < len(texts):
            text = texts[len(scores)]
            if text.first + len(logprobs) < len(text.ids):
                return
            scores.append(
                Score(text.ids.tolist(), logprobs, ranks, tops, text.token_texts, text.boundary_moved)
            )
            vars(scores[-1])["_source"] = text.source
            logprobs, ranks, tops = [], [], []
            report(len(scores))

    finish_complete_texts()
    joined = 0
    for piece in pieces:
        early[piece.index] = piece.result
        while result := early.pop(joined, None):
            logprobs += result.logprobs
            ranks += result.ranks
            tops += result.top_logprobs
            joined += 1
            finish_complete_texts()
    return scores
