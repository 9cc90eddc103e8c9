"""Runs GPT-style models on an NVIDIA GPU or the CPU, through mini-infer's C library.

>>> with Model("openai-community/gpt2") as model:
...     print(model.generate("The capital of France is", max_tokens=8).text)
"""

from ._errors import (
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InputError,
    NetworkError,
    NumericError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)
from ._library import version
from ._model import Model, devices
from ._options import ChatOptions, GenerateOptions, ModelOptions, TokenizerOptions
from ._results import Generation, Piece, Score, ToolCall, Word
from ._tokenizer import Tokenizer

__version__ = version()
__all__ = [
    "CancelledError",
    "ChatOptions",
    "DeviceError",
    "Error",
    "FileError",
    "GenerateOptions",
    "Generation",
    "InputError",
    "Model",
    "ModelOptions",
    "NetworkError",
    "NumericError",
    "OutOfMemoryError",
    "Piece",
    "Score",
    "Tokenizer",
    "TokenizerOptions",
    "ToolCall",
    "UnsupportedError",
    "UsageError",
    "Word",
    "devices",
]
