"""Runs peers in processes of their own, which get ready all at once and are then timed one at a time."""

import contextlib
import gc
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeVar

from gpu_cases import Measure, Model, Record, Test

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    peer: str
    case: Test | Record  # a test of the whole model, or a result of `mini-infer ops`


def attempt(function: Callable[..., T], *arguments: object) -> T | str:
    """The result, or why there is none."""
    try:
        return function(*arguments)
    except Exception as error:
        traceback.print_exc(limit=-3, chain=False)
        return f"{type(error).__name__}: {error}".splitlines()[0]


def serve(pipe: Connection, tasks: list[Task], model: Model, device: str) -> None:
    """Says when it is ready, and after a word from `pipe` sends each task's samples or failure."""
    sys.stdout = sys.stderr
    # The compilations share the cores.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, len(os.sched_getaffinity(0)) // 4)))
    import torch
    from gpu_kernels import prepare_kernel
    from gpu_models import prepare_model

    def prepare(task: Task) -> Measure:
        if isinstance(task.case, Test):
            return prepare_model(task.peer, model, task.case, device)
        return prepare_kernel(task.peer, task.case, device)

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # idle threads would spin beside the next process
    measures = [attempt(prepare, task) for task in tasks]
    gc.collect()
    gc.freeze()  # so that no timed run pays for a walk through PyTorch's objects
    if device == "cuda":
        attempt(torch.cuda.synchronize)
    pipe.send(None)
    pipe.recv()
    for measure in measures:
        pipe.send(measure if isinstance(measure, str) else attempt(measure))


class Worker:
    def __init__(self, tasks: list[Task], model: Model, device: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, tasks, model, device))
        self.process.start()
        far_end.close()
        self.tasks, self.failure = tasks, ""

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
        self.process.kill()
        self.process.join()


def run_groups(
    groups: list[list[Task]], model: Model, device: str, timeout: float
) -> Iterator[tuple[Task, list[float] | str]]:
    """Gives each group a process, and yields each task with its samples or the reason for its failure."""
    workers = [Worker(tasks, model, device) for tasks in groups if tasks]
    try:
        deadline = time.monotonic() + timeout
        for worker in workers:
            worker.receive(deadline - time.monotonic())
        for worker in workers:
            with contextlib.suppress(OSError):  # receive reports a process that is gone
                worker.pipe.send(None)
            for task in worker.tasks:
                yield task, worker.receive(timeout)
            worker.stop()
    finally:
        for worker in workers:
            worker.stop()
