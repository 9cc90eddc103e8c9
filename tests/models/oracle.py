"""A model under transformers, in true f32 with eager attention: the results that mini-infer must match."""

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file


class Oracle:
    def __init__(self, name: str, device: str) -> None:
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")
        self.device = device
        self.tokenizer = Tokenizer.from_file(cached_file(name, "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        model, loading = AutoModelForCausalLM.from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise SystemExit(f"{name} lacks {loading['missing_keys']}")
        self.model = model.to(device).eval()
        self.context: int = model.config.max_position_embeddings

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
            hidden = self.model.base_model(torch.tensor([ids], device=self.device)).last_hidden_state
            ids.append(
                int(
                    self.model.get_output_embeddings()(hidden[0, -1])[
                        : self.tokenizer.get_vocab_size()
                    ].argmax()
                )
            )
        return ids[len(prompt) :]
