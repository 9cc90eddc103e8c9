"""Trains the bundled checkpoint, a small GPT-2 with its own tokenizer, on plain-text novels.

Needs torch, transformers and tokenizers. See README.md beside this file.
"""

import argparse
import json
import math
import re
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel

END_OF_TEXT = "<|endoftext|>"
LEARNED_TOKENS = 2048  # END_OF_TEXT follows them, so the vocabulary is odd-sized, as GPT-2's is
CONTEXT = 512
BATCH = 4
HELD_OUT_EVERY = 20  # chapters
CONFIG = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "vocab_size": LEARNED_TOKENS + 1,
    "n_positions": CONTEXT,
    "n_embd": 128,
    "n_head": 2,
    "n_layer": 4,
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "bos_token_id": LEARNED_TOKENS,
    "eos_token_id": LEARNED_TOKENS,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
}


def read_chapters(path: Path) -> list[str]:
    """Each chapter with one line a paragraph, less its heading and the underscores that mark italics."""
    text = path.read_text(encoding="utf-8").replace("_", "")
    chapters = re.split(r"(?im)^chapter [0-9ivxlc]+\.?\s*$", text)
    return [
        "\n".join(" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", chapter.strip()))
        for chapter in chapters[1:] or chapters
    ]


def train_tokenizer(chapters: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=LEARNED_TOKENS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(chapters, trainer)
    tokenizer.add_special_tokens([END_OF_TEXT])
    return tokenizer


def encode(tokenizer: Tokenizer, chapters: list[str]) -> torch.Tensor:
    return torch.tensor(
        [token for chapter in chapters for token in tokenizer.encode(END_OF_TEXT + chapter).ids]
    )


def loss_of(model: GPT2LMHeadModel, windows: torch.Tensor) -> torch.Tensor:
    """Mean nats a token, over windows [batch, CONTEXT + 1]."""
    logits = model(windows[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def held_out_loss(model: GPT2LMHeadModel, tokens: torch.Tensor) -> float:
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)
    with torch.no_grad():
        return sum(float(loss_of(model, window[None])) for window in windows) / len(windows)


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """Drives the singular values towards 1 by Newton-Schulz steps, with the Muon optimizer's coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def train(model: GPT2LMHeadModel, tokens: torch.Tensor, steps: int) -> None:
    """Muon for the blocks' matrices, which learns more than Adam in so few steps, and Adam for the rest."""
    momenta = {
        weight: torch.zeros_like(weight) for weight in model.transformer.h.parameters() if weight.ndim == 2
    }
    adam = torch.optim.Adam(
        [weight for weight in model.parameters() if weight not in momenta], betas=(0.9, 0.95)
    )
    windows = tokens.unfold(0, CONTEXT + 1, 1)
    for step in range(steps):
        schedule = min((step + 1) / 50, 1, 2 * (1 - step / steps))
        loss = loss_of(model, windows[torch.randint(len(windows), (BATCH,))])
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.param_groups[0]["lr"] = 0.004 * schedule
        adam.step()
        with torch.no_grad():
            for weight, momentum in momenta.items():
                momentum.lerp_(weight.grad, 0.05)
                update = orthogonalize(weight.grad.lerp(momentum, 0.95))
                weight.sub_(
                    0.1 * weight + 0.2 * math.sqrt(max(weight.shape)) * update, alpha=0.004 * schedule
                )
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path, help="UTF-8 text files")
    parser.add_argument("--output", type=Path, required=True, help="the checkpoint's folder")
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    chapters = [chapter for path in arguments.texts for chapter in read_chapters(path)]
    if len(chapters) < 2:
        parser.error("give at least two files or chapters: one is held out")
    seen = [chapter for index, chapter in enumerate(chapters) if index % HELD_OUT_EVERY]
    tokenizer = train_tokenizer(seen)
    tokens, held_out = encode(tokenizer, seen), encode(tokenizer, chapters[::HELD_OUT_EVERY])
    print(f"{len(chapters)} chapters: {len(tokens)} tokens to train on, {len(held_out)} held out", flush=True)

    # The same function as gelu_new, in one kernel.
    model = GPT2LMHeadModel(GPT2Config.from_dict(CONFIG | {"activation_function": "gelu_pytorch_tanh"}))
    train(model, tokens, arguments.steps)

    arguments.output.mkdir(parents=True, exist_ok=True)
    save_file(model.half().transformer.state_dict(), arguments.output / "model.safetensors", {"format": "pt"})
    (arguments.output / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
    tokenizer.save(str(arguments.output / "tokenizer.json"), pretty=False)
    print(f"held-out loss of the saved weights: {held_out_loss(model.float(), held_out):.3f} nats a token")


if __name__ == "__main__":
    main()
