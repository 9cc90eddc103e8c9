"""Cuts texts into windows, as the `score` command does, and joins the windows' results."""

from array import array
from collections.abc import Iterable, Iterator

from ._errors import UsageError
from ._inputs import is_integer
from ._results import Piece, Score
from ._worker import Request


def choose_windows(context: int, window: int | None, stride: int | None) -> tuple[int, int]:
    window = context if window is None else window
    if not is_integer(window) or not 2 <= window <= context:
        raise UsageError(f"window is {window!r}; it takes 2 to {context}, the context")
    stride = window // 2 if stride is None else stride
    if not is_integer(stride) or not 1 <= stride < window:
        raise UsageError(f"stride is {stride!r}; it takes 1 to {window - 1}, below the window")
    return int(window), int(stride)


def cut(
    texts: list[tuple["array[int]", int]], window: int, stride: int, owners: list[int]
) -> Iterator[Request]:
    """The requests that score each text's ids from its first position on. Notes in `owners` whose each is."""
    for owner, (ids, start) in enumerate(texts):
        # A long context is entered as late as leaves its continuation the usual overlap, or a full window.
        first, begin = start, max(0, min(start - (window - stride), len(ids) - window))
        while first < len(ids):
            owners.append(owner)
            yield Request(len(owners) - 1, ids[begin : begin + window], first - begin)
            first, begin = begin + window, begin + stride


def join(texts: list[tuple["array[int]", int]], pieces: Iterable[Piece], owners: list[int]) -> list[Score]:
    scores = [Score(ids.tolist(), [], [], []) for ids, _ in texts]
    early, joined = {}, 0
    for piece in pieces:
        early[piece.index] = piece.result
        while result := early.pop(joined, None):
            score = scores[owners[joined]]
            score.logprobs.extend(result.logprobs)
            score.ranks.extend(result.ranks)
            score.top_logprobs.extend(result.top_logprobs)
            joined += 1
    return scores
