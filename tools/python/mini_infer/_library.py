"""The C API through ctypes. Calls on `slow` release the GIL; those on `quick` are too short for that."""

import ctypes
import json
import os
import sys
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from queue import Empty, SimpleQueue
from typing import Any

from ._errors import BY_STATUS, Error

NoticeCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
ProgressCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p, c_uint64, c_uint64)
Ids, Floats, Sizes = POINTER(c_int32), POINTER(c_float), POINTER(c_size_t)

# Each function's result, then its arguments. A c_int result is a minf_status. P is a handle or an output.
P, TEXT, SIZE = c_void_p, c_char_p, c_size_t
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "minf_version": (TEXT,),
    "minf_error_message": (TEXT,),
    "minf_free": (None, P),
    "minf_options_create": (c_int, P, P),
    "minf_options_free": (None, P),
    "minf_options_set": (c_int, P, TEXT, TEXT),
    "minf_options_on_notice": (None, P, NoticeCallback, P),
    "minf_options_on_progress": (None, P, ProgressCallback, P),
    "minf_tokenizer_open": (c_int, P, TEXT, P),
    "minf_tokenizer_close": (None, P),
    "minf_tokenize": (c_int, P, P, TEXT, SIZE, P, P, P),
    "minf_split_words": (c_int, TEXT, SIZE, P, SIZE, P, P),
    "minf_token_bytes": (P, P, c_int32, P),
    "minf_detokenize": (c_int, P, P, SIZE, P, P),
    "minf_chat_prompt_with_calls": (c_int, P, P, P, P, P, P, P, SIZE, P, P, P, P),
    "minf_options_compile_tools": (c_int, P, P),
    "minf_devices_describe": (c_int, P),
    "minf_model_open": (c_int, P, TEXT, P),
    "minf_model_close": (None, P),
    "minf_model_tokenizer": (P, P),
    "minf_model_default": (TEXT, P, TEXT),
    "minf_options_add_chat_eos": (c_int, P, P),
    "minf_model_describe": (c_int, P, P),
    "minf_engine_open": (c_int, P, P, P),
    "minf_engine_close": (None, P),
    "minf_engine_get": (c_int64, P, TEXT),
    "minf_engine_describe": (c_int, P, P),
    "minf_engine_profile": (c_int, P, P),
    "minf_submit": (c_int, P, P, P, SIZE, P),
    "minf_submit_embedding": (c_int, P, P, P, SIZE, P),
    "minf_step": (c_int, P),
    "minf_request_read": (c_int, P, P, P),
    "minf_request_reasoning": (P, P, P),
    "minf_request_call": (TEXT, P, SIZE, P, P),
    "minf_request_get": (c_int64, P, TEXT),
    "minf_request_finish_reason": (TEXT, P),
    "minf_request_tokens": (Ids, P, P, P),
    "minf_request_logprobs": (Floats, P, P, P),
    "minf_request_top": (SIZE, P, SIZE, P, P),
    "minf_request_embedding": (Floats, P, P, P),
    "minf_request_free": (None, P),
}


def find_library() -> str:
    # An editable install spreads the package over two folders.
    folders = sys.modules[__name__.rpartition(".")[0]].__path__
    installed = (os.path.join(folder, "libmini_infer.so") for folder in folders)
    path = os.environ.get("MINF_LIBRARY") or next(filter(os.path.exists, installed), None)
    if not path:
        raise ImportError("mini_infer lacks its library: pip install it, or set MINF_LIBRARY to a built one")
    return path


def raise_failure(status: int, *_: object) -> int:
    if status:
        raise BY_STATUS.get(status, Error)(quick.minf_error_message().decode(errors="replace"))
    return status


def load(kind: type[ctypes.CDLL]) -> ctypes.CDLL:
    try:
        library = kind(find_library())
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
            if result is c_int:
                function.errcheck = raise_failure
    except (OSError, AttributeError) as error:
        raise ImportError(f"mini_infer cannot use its library: {error}") from error
    return library


slow, quick = load(ctypes.CDLL), load(ctypes.PyDLL)


class Handle:
    """A C object that is released with its last reference. So a call that is under way keeps it alive."""

    def __init__(self, release: Callable[[c_void_p], object]) -> None:
        self._as_parameter_ = c_void_p()
        self.output = byref(self._as_parameter_)  # for the call that makes the object
        finalizer = weakref.finalize(self, self._release, release, self._as_parameter_, os.getpid())
        finalizer.atexit = False

    @staticmethod
    def _release(release: Callable[[c_void_p], object], pointer: c_void_p, owner: int) -> None:
        if os.getpid() == owner:  # a forked child has none of the threads that closing waits for
            release(pointer)


def receive(replies: "SimpleQueue[Any]") -> Any:
    """Waits for another thread's reply, and raises it if it is an exception."""
    while True:
        try:
            reply = replies.get(timeout=0.1)  # a signal that lands just before a wait does not end it
        except Empty:
            continue
        if isinstance(reply, BaseException):
            raise reply
        return reply


def version() -> str:
    return str(quick.minf_version().decode())


def read_json(function: Callable[..., int], *arguments: object) -> dict[str, Any]:
    text = Handle(quick.minf_free)
    function(*arguments, text.output)
    return dict(json.loads(ctypes.string_at(text._as_parameter_).decode(errors="replace")))
