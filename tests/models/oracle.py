"""A model under transformers, in true f32 with eager attention: the results that mini-infer must match."""

import torch
from transformers import AutoTokenizer, GPT2LMHeadModel


class Oracle:
    def __init__(self, name: str, device: str) -> None:
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")
        self.device = device
        self.tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
        model, loading = GPT2LMHeadModel.from_pretrained(
            name, attn_implementation="eager", output_loading_info=True
        )
        if loading["missing_keys"]:
            raise SystemExit(f"{name} lacks {loading['missing_keys']}")
        self.model = model.float().to(device).eval()
        self.context: int = model.config.n_positions

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    def logprobs(self, ids: list[int]) -> list[float]:
        """Of every token but the first."""
        tokens = torch.tensor([ids], device=self.device)
        rows = self.model(tokens).logits[0, :-1].log_softmax(-1)
        return list(rows.gather(1, tokens[0, 1:, None])[:, 0].tolist())

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        """`count` new tokens, whether or not one of them ends the text."""
        ids = list(prompt)
        for _ in range(count):  # without a cache, whose interface differs from version to version
            hidden = self.model.transformer(torch.tensor([ids], device=self.device)).last_hidden_state
            ids.append(int(self.model.lm_head(hidden[0, -1]).argmax()))
        return ids[len(prompt) :]
