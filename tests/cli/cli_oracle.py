"""GPT-2 in NumPy, in float64: the right values for models/tiny, computed apart from the engine."""

import json

import numpy as np
from tokenizers import Tokenizer

PASSAGE = (
    "It was late when the carriage came back, and nobody in the house had thought of going to bed.\n"
    "Her sister asked a great many questions, and was answered in very few words.\n"
    "The next morning brought a letter from town, which she read twice before breakfast.\n"
)


def read_tensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = np.frombuffer(
                data[start + begin : start + end], {"F32": "<f4", "F16": "<f2"}[entry["dtype"]]
            )
            tensors[name.removeprefix("transformer.")] = values.reshape(entry["shape"]).astype(np.float64)
    return tensors


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


class Oracle:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = read_tensors(folder / "model.safetensors")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.context, self.bos = self.config["n_positions"], self.config["bos_token_id"]

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def _norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def _linear(self, x, name):
        return x @ self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def hidden_states(self, ids):
        """The final norm's output [tokens, width]."""
        count = len(ids)
        x = self.tensors["wte.weight"][ids] + self.tensors["wpe.weight"][:count]
        for layer in (f"h.{i}" for i in range(self.config["n_layer"])):
            qkv = self._linear(self._norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            q, k, v = qkv.reshape(count, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
            scores = np.where(np.tri(count), q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1]), -np.inf)
            attended = (np.exp(log_softmax(scores)) @ v).transpose(1, 0, 2).reshape(count, -1)
            x = x + self._linear(attended, f"{layer}.attn.c_proj")
            up = self._linear(self._norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            hidden = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up * up * up)))
            x = x + self._linear(hidden, f"{layer}.mlp.c_proj")
        return self._norm(x, "ln_f")

    def distributions(self, ids):
        """Log-probabilities [tokens, vocabulary] of the token after each of `ids`."""
        return log_softmax(self.hidden_states(ids) @ self.tensors["wte.weight"].T)

    def logprobs(self, ids):
        """Of ids[1:]."""
        return self.distributions(ids)[np.arange(len(ids) - 1), ids[1:]]

    def sliding(self, ids, window, stride):
        """Each token's log-probability from the first window that holds it and the token before it."""
        found = {}
        for begin in range(0, len(ids), stride):
            for offset, value in enumerate(self.logprobs(ids[begin : begin + window])):
                found.setdefault(begin + offset + 1, value)
        return np.array(list(found.values()))

    def greedy(self, ids, count):
        ids = list(ids)
        for _ in range(count):
            ids.append(int(self.distributions(ids)[-1].argmax()))
        return ids[len(ids) - count :]
