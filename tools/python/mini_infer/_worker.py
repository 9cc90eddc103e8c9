"""The thread that owns an engine. Callers on any thread post jobs, whose requests then share its steps.

Callers only wait on queues. So Ctrl-C reaches them at once, and can never leave the engine half updated.
"""

import atexit
import json
import os
import secrets
import threading
import weakref
from array import array
from collections.abc import Callable, Generator, Iterator
from ctypes import byref, c_size_t, c_void_p, string_at
from dataclasses import dataclass, field
from itertools import islice
from queue import SimpleQueue
from typing import Any

from ._errors import CancelledError, UsageError
from ._library import Floats, Handle, Ids, quick, read_json, receive, slow
from ._results import Generation, Piece, ToolCall

USUAL_NEW_TOKENS = 128


@dataclass(slots=True)
class Request:
    index: int
    ids: "array[int]"
    setting: int  # its value for the job's `varying` option
    pointer: c_void_p = field(default_factory=c_void_p)
    pieces: list[str] = field(default_factory=list)
    reasoning: bytearray = field(default_factory=bytearray)

    def read(self) -> str:
        text, length = c_void_p(), c_size_t()
        quick.minf_request_read(self.pointer, byref(text), byref(length))
        self.pieces.append(string_at(text, length.value).decode() if length.value else "")
        return self.pieces[-1]

    def read_reasoning(self) -> str:
        length, known = c_size_t(), len(self.reasoning)
        start = quick.minf_request_reasoning(self.pointer, byref(length))
        self.reasoning += string_at(start + known, length.value - known)
        return self.reasoning[known:].decode()

    def read_call(self, index: int) -> ToolCall:
        arguments, length = c_void_p(), c_size_t()
        name = quick.minf_request_call(self.pointer, index, byref(arguments), byref(length))
        return ToolCall(
            f"call_{secrets.token_hex(8)}", name.decode(), json.loads(string_at(arguments, length.value))
        )

    def read_top(self, count: int) -> list[dict[int, float]]:
        ids, logprobs, tops = Ids(), Floats(), []
        for index in range(count):
            size = quick.minf_request_top(self.pointer, index, byref(ids), byref(logprobs))
            if size == 0:
                break
            tops.append(dict(zip(ids[:size], logprobs[:size], strict=True)))
        return tops

    def result(self, reason: bytes) -> Generation:
        prompt, total, scored, ranks = c_size_t(), c_size_t(), c_size_t(), Ids()
        tokens = quick.minf_request_tokens(self.pointer, byref(prompt), byref(total))
        logprobs = quick.minf_request_logprobs(self.pointer, byref(ranks), byref(scored))
        return Generation(
            text="".join(self.pieces),
            tokens=tokens[prompt.value : total.value],
            prompt_tokens=tokens[: prompt.value],
            finish_reason=reason.decode(),
            seed=self.setting,
            logprobs=logprobs[: scored.value],
            ranks=ranks[: scored.value],
            top_logprobs=self.read_top(scored.value),
            reasoning=self.reasoning.decode(),
            tool_calls=list(map(self.read_call, range(quick.minf_request_get(self.pointer, b"calls")))),
        )


@dataclass(eq=False)
class Job:
    """One call's requests. At most `limit` are in the engine. Their batches never depend on timing."""

    waiting: Iterator[Request]
    options: Handle
    varying: bytes  # the option in which its requests differ
    limit: int
    streams: bool = False
    has_replies: bool = False  # of chats, which may hold reasoning
    abandoned: bool = False
    begun: bool = False
    active: list[Request] = field(default_factory=list)
    replies: "SimpleQueue[Any]" = field(default_factory=SimpleQueue)  # lists of pieces; None or an exception

    def submit(self, engine: Handle) -> None:
        batch = list(islice(self.waiting, self.limit - len(self.active)))
        if not self.begun and len(batch) > 1:
            # As one job, they keep their order, and a much smaller call on another thread goes ahead of them.
            tokens = min(sum(len(request.ids) + USUAL_NEW_TOKENS for request in batch), 2**31 - 1)
            quick.minf_options_set(self.options, b"job-tokens", b"%d" % tokens)
        self.begun = True
        for request in batch:
            self.start(engine, request)
            self.active.append(request)

    def start(self, engine: Handle, request: Request) -> None:
        quick.minf_options_set(self.options, self.varying, b"%d" % request.setting)
        quick.minf_submit(engine, self.options, *request.ids.buffer_info(), byref(request.pointer))

    def finish(self, request: Request, text: str, reasoning: str, reason: bytes) -> object:
        return Piece(request.index, text, request.result(reason), reasoning)

    def collect(self) -> None:
        pieces: list[object] = []
        for request in self.active:
            reason = quick.minf_request_finish_reason(request.pointer)
            if not reason and not self.streams:
                continue
            text, reasoning = request.read(), request.read_reasoning() if self.has_replies else ""
            if reason:
                pieces.append(self.finish(request, text, reasoning, reason))
                quick.minf_request_free(request.pointer)
                request.pointer.value = None
            elif text or reasoning:
                pieces.append(Piece(request.index, text, None, reasoning))
        if pieces:
            self.active = [request for request in self.active if request.pointer]
            self.replies.put(pieces)

    def end(self, failure: Exception | None) -> None:
        for request in self.active:
            quick.minf_request_free(request.pointer)
        self.active = []
        self.replies.put(failure)


class EmbeddingJob(Job):
    """Gives each request's index, its vectors end to end, and their width."""

    def start(self, engine: Handle, request: Request) -> None:
        quick.minf_submit_embedding(engine, self.options, *request.ids.buffer_info(), byref(request.pointer))

    def finish(self, request: Request, _text: str, _reasoning: str, _reason: bytes) -> object:
        rows, width = c_size_t(), c_size_t()
        values = quick.minf_request_embedding(request.pointer, byref(rows), byref(width))
        return request.index, array("f", string_at(values, 4 * rows.value * width.value)), width.value


@dataclass
class Question:
    """A call that describes the engine, to be made between two steps."""

    function: Callable[..., int]
    replies: "SimpleQueue[Any]" = field(default_factory=SimpleQueue)

    def answer(self, engine: Handle) -> None:
        try:
            self.replies.put(read_json(self.function, engine))
        except Exception as error:
            self.replies.put(error.with_traceback(None))  # whose frames would keep the engine alive


class Worker:
    def __init__(self, engine: Handle) -> None:
        self.engine = engine
        self.jobs: list[Job] = []
        self.inbox: SimpleQueue[Job | Question | None] = SimpleQueue()
        self.stopped = False
        self.process = os.getpid()
        self.thread = threading.Thread(target=self.serve, name="mini-infer", daemon=True)
        workers.add(self)

    # For any thread.

    def post(self, message: Job | Question) -> None:
        if os.getpid() != self.process:
            raise UsageError("a model does not survive fork; open it in the process that uses it")
        self.inbox.put(message)
        if self.stopped:  # checked last, as the thread empties the inbox after it sets this
            raise UsageError("the model is closed")

    def run(self, job: Job) -> Generator[Any, None, None]:
        try:
            self.post(job)
            while pieces := receive(job.replies):
                yield from pieces
        finally:
            job.abandoned = True

    def ask(self, function: Callable[..., int]) -> dict[str, Any]:
        question = Question(function)
        self.post(question)
        return dict(receive(question.replies))

    def stop(self) -> None:
        """Takes no lock, since the garbage collector may call it anywhere."""
        self.inbox.put(None)

    def close(self) -> None:
        self.stop()
        if self.thread.is_alive() and self.thread is not threading.current_thread():
            self.thread.join()

    # For its own thread.

    def serve(self) -> None:
        try:
            while self.take_messages():
                self.advance()
        finally:
            self.stopped = True
            closed = "the model was closed during the call"
            for job in self.jobs:
                job.end(CancelledError(closed))
            while not self.inbox.empty():
                if message := self.inbox.get():
                    message.replies.put(CancelledError(closed))
            del self.engine

    def take_messages(self) -> bool:
        """Waits for one if there is nothing to do. Returns whether to go on."""
        while not self.inbox.empty() or not (self.jobs or self.count(b"steps_in_flight")):
            message = self.inbox.get()
            if message is None:
                return False
            if isinstance(message, Job):
                self.jobs.append(message)
            else:
                self.for_each_job(None)
                message.answer(self.engine)
        return True

    def count(self, key: bytes) -> int:
        return int(quick.minf_engine_get(self.engine, key))

    def for_each_job(self, action: Callable[[Job], bool] | None) -> None:
        """Ends the jobs that were abandoned, and those for which the action fails or returns False."""
        for job in list(self.jobs):
            try:
                if not job.abandoned and (action is None or action(job)):
                    continue
                job.end(None)
            except Exception as error:
                job.end(error.with_traceback(None))
            self.jobs.remove(job)

    def advance(self) -> None:
        def submit(job: Job) -> bool:
            job.submit(self.engine)
            return bool(job.active)

        def collect(job: Job) -> bool:
            if job.streams or some_finished:
                job.collect()
            return True

        self.for_each_job(submit)
        try:
            slow.minf_step(self.engine)
        except Exception as error:
            while self.jobs:
                self.jobs.pop().end(type(error)(*error.args))
        some_finished = self.count(b"requests") < sum(len(job.active) for job in self.jobs)
        self.for_each_job(collect)


workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()


@atexit.register
def close_workers() -> None:
    """No step may be under way while the process unloads CUDA."""
    for worker in list(workers):
        worker.close()
