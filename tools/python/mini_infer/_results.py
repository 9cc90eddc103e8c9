"""What the calls return. Log-probabilities are in nats, and are the model's own, before sampling."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Generation:
    """A prompt's continuation."""

    text: str
    tokens: list[int]
    prompt_tokens: list[int]
    finish_reason: str  # "stop" or "length"
    seed: int  # with the same options, it draws these tokens again
    logprobs: list[float]  # of each of `tokens`; empty without `logprobs` or `top_logprobs`
    ranks: list[int]  # likewise; 1 is the likeliest
    top_logprobs: list[dict[int, float]]  # the likeliest ids at each of `tokens`, best first


@dataclass(frozen=True, slots=True)
class Piece:
    """Text that a stream has added to the continuation of prompt `index`. Its last piece has the `result`."""

    index: int
    text: str
    result: Generation | None


@dataclass(frozen=True, slots=True)
class Score:
    """A text's scores. The last three lists cover the last `scored_tokens` of `tokens`."""

    tokens: list[int]
    logprobs: list[float]
    ranks: list[int]
    top_logprobs: list[dict[int, float]]

    @property
    def scored_tokens(self) -> int:
        return len(self.logprobs)

    @property
    def logprob(self) -> float:
        return math.fsum(self.logprobs)

    @property
    def perplexity(self) -> float:
        """NaN if no token was scored."""
        return math.exp(-self.logprob / self.scored_tokens) if self.logprobs else math.nan

    @property
    def greedy(self) -> bool:
        """Whether each scored token was the likeliest."""
        return all(rank == 1 for rank in self.ranks)
