"""A program written for version 0.1, which later versions must run unchanged: python program.py MODEL"""

import sys

from mini_infer import Model, UsageError

with Model(sys.argv[1], dtype="f32") as model:
    *_, last = model.stream("Elizabeth was", stop=",")
    assert [last.result.text] == [result.text for result in model.generate(["Elizabeth was"], stop=[","])]
    print(f"{last.result.text}|{last.result.finish_reason}")
    score = model.score(model.tokenize("Elizabeth was"))
    for token, logprob in zip(score.tokens[1:], score.logprobs, strict=True):
        print(f"{token} {logprob:.1f}")
    try:
        model.generate("", top_p=2)
    except UsageError:
        print("refused")
