"""Runs peers in processes of their own, which get ready all at once and are then timed one at a time."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

from gpu_cases import Measure

T = TypeVar("T")
Measures = list[Measure | str]  # for each task, or why it has none


def attempt(function: Callable[..., T], *arguments: object) -> T | str:
    """The result, or why there is none."""
    try:
        return function(*arguments)
    except Exception as error:
        traceback.print_exc(limit=-3, chain=False)
        return f"{type(error).__name__}: {error}".splitlines()[0]


def serve(pipe: Connection, prepare: Callable[[], Measures], count: int) -> None:
    """Says when it is ready, and after a word from `pipe` sends each task's samples or failure."""
    os.setsid()  # so that the processes that a peer starts can be stopped with it
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    prepared = attempt(prepare)
    measures = [prepared] * count if isinstance(prepared, str) else prepared
    gc.collect()
    gc.freeze()  # so that no timed run pays for a walk through PyTorch's objects
    pipe.send(None)
    pipe.recv()
    for measure in measures:
        pipe.send(measure if isinstance(measure, str) else attempt(measure))


class Worker:
    def __init__(self, prepare: Callable[[], Measures], count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, prepare, count))
        self.process.start()
        far_end.close()
        self.failure = ""

    def receive(self, seconds: float) -> list[float] | str:
        if not self.failure:
            try:
                if self.pipe.poll(max(seconds, 0)):
                    answer: list[float] | str = self.pipe.recv()
                    return answer
                self.failure = "it ran past --timeout"
            except (EOFError, OSError):
                self.failure = "its process died"
            self.stop()
        return self.failure

    def stop(self) -> None:
        if self.pipe.closed:
            return
        self.pipe.close()
        self.process.kill()
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError):  # it has not made its group yet
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()


def run_groups(
    groups: list[list[T]], prepare: Callable[[list[T]], Measures], timeout: float
) -> Iterator[tuple[T, list[float] | str]]:
    """Gives each group a process, and yields each task with its samples or the reason for its failure."""
    groups = [tasks for tasks in groups if tasks]
    workers = [Worker(partial(prepare, tasks), len(tasks)) for tasks in groups]
    try:
        deadline = time.monotonic() + timeout
        for worker in workers:
            worker.receive(deadline - time.monotonic())
        for worker, tasks in zip(workers, groups, strict=True):
            with contextlib.suppress(OSError):  # receive reports a process that is gone
                worker.pipe.send(None)
            for task in tasks:
                yield task, worker.receive(timeout)
            worker.stop()
    finally:
        for worker in workers:
            worker.stop()
