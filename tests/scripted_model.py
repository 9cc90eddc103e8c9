"""A GPT-2 that writes given replies when it is greedy, and any tokens at all at a high temperature.

Its layer does nothing, so the position alone decides the next token, and a prompt's length picks the reply.
"""

import json
from pathlib import Path

import numpy as np
from built import ROOT, TINY
from tokenizers import Tokenizer

MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]"]
TEMPLATES = ROOT / "tests/unit/chat/templates"
CONTEXT = 4096
PAD = "\x01"  # a token of its own


class ScriptedModel:
    """Each reply is there twice: with its markers as special tokens, and spelled out in ordinary ones."""

    def __init__(self, folder: Path, replies: dict[str, str]):
        self.folder, self.starts = folder, {}
        plain, self.tokenizer = (Tokenizer.from_file(str(TINY / "tokenizer.json")) for _ in range(2))
        self.tokenizer.add_special_tokens(MARKERS)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        script = [0] * 8
        for name, reply in replies.items():
            for is_special, tokenizer in enumerate([plain, self.tokenizer]):
                self.starts[name, bool(is_special)] = len(script)
                script += tokenizer.encode(reply + "<|endoftext|>").ids
        self.write_weights(script)

    def write_weights(self, script):
        used, columns = np.unique(script, return_inverse=True)
        width, vocabulary = -(-len(used) // 64) * 64, self.tokenizer.get_vocab_size()
        sizes = {"n_embd": width, "n_head": width // 64, "n_layer": 1, "n_inner": 64}
        sizes |= {"vocab_size": vocabulary, "n_positions": CONTEXT}
        (self.folder / "config.json").write_text(
            json.dumps(json.loads((TINY / "config.json").read_text()) | sizes)
        )
        tensors = {"wte.weight": np.zeros([vocabulary, width]), "wpe.weight": np.zeros([CONTEXT, width])}
        tensors["wte.weight"][used, np.arange(len(used))] = 1
        tensors["wpe.weight"][np.arange(len(script) - 1), columns[1:]] = 100
        for name, *shape in [
            ("h.0.ln_1", width), ("h.0.attn.c_attn", width, 3 * width), ("h.0.attn.c_proj", width, width),
            ("h.0.ln_2", width), ("h.0.mlp.c_fc", width, 64), ("h.0.mlp.c_proj", 64, width), ("ln_f", width),
        ]:  # fmt: skip
            tensors[f"{name}.weight"] = np.full(shape, len(shape) == 1)
            tensors[f"{name}.bias"] = np.zeros(shape[-1])
        header, data = {}, b""
        for name, values in tensors.items():
            header[name] = {"dtype": "F32", "shape": values.shape}
            header[name]["data_offsets"] = [len(data), len(data) + 4 * values.size]
            data += values.astype("<f4").tobytes()
        text = json.dumps(header).encode()
        (self.folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)

    def template(self, style):
        """calls.jinja in that style, except that a message from `ask` is the whole prompt."""
        path = self.folder / f"{style}.jinja"
        start = f"{{% set style = '{style}' %}}{{% set last = messages[-1].content %}}"
        start += f"{{% if last.startswith('{PAD}') %}}{{{{ last }}}}{{% else %}}"
        path.write_text(start + (TEMPLATES / "calls.jinja").read_text() + "{% endif %}")
        return path

    def ask(self, name, is_special=True, ending=""):
        """The messages that get this reply. `ending` is the prompt's last text."""
        # A message's text forms no special token.
        length = len(Tokenizer.from_file(str(TINY / "tokenizer.json")).encode(ending).ids) if ending else 0
        return [{"role": "user", "content": PAD * (self.starts[name, is_special] - length) + ending}]
