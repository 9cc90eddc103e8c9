"""Streams one continuation, then generates and scores in batches: python generate.py MODEL PROMPT"""

import sys

import mini_infer

name, prompt = sys.argv[1:]
with mini_infer.Model(name) as model:
    for piece in model.stream(prompt, max_tokens=20):
        print(piece.text, end="", flush=True)
    print()

    samples = model.generate([prompt] * 4, max_tokens=20, temperature=0.8, seed=1)
    scores = model.score([prompt + sample.text for sample in samples])
    for sample, score in zip(samples, scores, strict=True):
        print(f"perplexity {score.perplexity:6.1f}  {sample.text!r}")
