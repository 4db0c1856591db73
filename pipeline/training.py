"""Trains the runs that the store lacks, with a thread feeding each worker."""

import queue
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from tqdm import tqdm

from fl_modules.errors import TrainingError
from fl_modules.files import write_atomically

from .executors import make_workers
from .executors.task import Action, Failure, Task, Worker, WorkerLostError
from .naming import names
from .packing import Group, Queue, Stack, cost
from .planning import Planned
from .project import Project, say
from .store import DamagedRecordError, Record

_MOST_LOSSES = 3


def stored(project: Project, run: Planned) -> Record | None:
    try:
        return project.store.get(run.key)
    except DamagedRecordError as error:
        say(f"{error}; that run will be trained again.")
        return None


def task_for(project: Project, runs: list[Planned]) -> Task:
    checkpoints = [project.checkpoint(run.key) for run in runs]
    sources = {name: text for run in runs for name, text in run.sources.items()}
    return Task(
        [run.values for run in runs],
        project.data,
        [run.basis for run in runs],
        sources,
        checkpoints,
        project.params.checkpoint_seconds,
    )


class Trainer:
    """Keeps its workers, and so their data, from one call to the next."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def train(
        self, title: str, runs: Sequence[Planned], on_stored: Callable[[Record], object] = lambda _: None
    ) -> None:
        """`on_stored` is called in this thread, while the workers go on."""
        missing = list({run.key: run for run in runs if stored(self.project, run) is None}.values())
        say(f"{title}: {len(runs) - len(missing)} runs stored, {len(missing)} to train")
        if not missing:
            return
        self._workers = self._workers or make_workers(self.project.params)
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            job = _Job(self.project, missing, self._workers, Path(scratch))
            job.follow(title, on_stored)
        if job.failed:
            by_key = dict(zip((run.key for run in runs), names([run.row for run in runs]), strict=True))
            reasons: dict[str, list[str]] = {}
            for key, reason in job.failed.items():
                reasons.setdefault(reason, []).append(by_key[key])
            report = "\n".join(f"{'; '.join(failed)}\n{reason}" for reason, failed in reasons.items())
            raise TrainingError(f"{len(job.failed)} runs of {title} failed, and the others are stored:\n{report}")


class _Job:
    def __init__(self, project: Project, runs: list[Planned], workers: list[Worker], scratch: Path) -> None:
        self.project, self.runs = project, runs
        # Now, since the files may be edited while the runs train.
        self.modified = {run.key for run in runs if project.is_modified(run.sources)}
        self.queue = Queue(runs, len(workers))
        self.failed: dict[str, str] = {}
        self.done: list[float] = []
        self.running: dict[Path, float] = {}
        self.events: queue.SimpleQueue[str | BaseException | None] = queue.SimpleQueue()
        self.threads = [
            threading.Thread(target=self._feed, args=(worker, scratch / str(number)), daemon=True)
            for number, worker in enumerate(workers[: len(runs)])
        ]

    def follow(self, title: str, on_stored: Callable[[Record], object]) -> None:
        for thread in self.threads:
            thread.start()
        feeding, total = len(self.threads), sum(map(cost, self.runs))
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        pause = 0.5 if sys.stderr.isatty() else 15
        with tqdm(desc=title, total=total, bar_format=layout, mininterval=pause, miniters=0, smoothing=0) as bar:
            while feeding:
                try:
                    event = self.events.get(timeout=0.5)
                except queue.Empty:
                    event = ""
                if isinstance(event, BaseException):
                    raise event
                if event is None:
                    feeding -= 1
                elif event:
                    on_stored(self.project.store.require(event))
                bar.set_postfix_str(f"{len(self.done)}/{len(self.runs)} runs", refresh=False)
                bar.update(min(total * (1 - 1e-9), self._progress()) - bar.n)

    def _progress(self) -> float:
        under_way = sum(share * float(file.read_text()) for file, share in dict(self.running).items())
        return sum(self.done) + under_way

    def _feed(self, worker: Worker, progress_file: Path) -> None:
        limits: dict[int, int] = {}
        try:
            while True:
                if stack := self.queue.take_again():
                    self._train(worker, stack, progress_file)
                elif group := self.queue.next_group():
                    if id(group) not in limits:
                        limits[id(group)] = self._limit(worker, group)
                    self._train(worker, self.queue.take(group, limits[id(group)]), progress_file)
                else:
                    return self.events.put(None)
        except BaseException as error:  # such as a full disk
            self.events.put(error)

    def _limit(self, worker: Worker, group: Group) -> int:
        waiting = list(group.waiting)
        largest = sorted(waiting, key=lambda run: run.settings.clients)[-1:]
        for _ in range(_MOST_LOSSES if waiting else 0):
            limit = self._call(worker, "stack_limit", task_for(self.project, [*waiting[:1], *largest]))
            if not isinstance(limit, WorkerLostError):
                return 1 if isinstance(limit, Failure) else limit  # training will meet and report the failure
        return 1

    def _train(self, worker: Worker, stack: Stack, progress_file: Path) -> None:
        if not stack.runs:
            return
        write_atomically(progress_file, b"0")
        self.running[progress_file] = sum(map(cost, stack.runs))
        outcome = self._call(
            worker, "train_stack", replace(task_for(self.project, stack.runs), progress_file=progress_file)
        )
        del self.running[progress_file]
        if isinstance(outcome, list):
            for run, result in zip(stack.runs, outcome, strict=True):
                self._keep(run, result)
        elif isinstance(outcome, WorkerLostError) and stack.losses + 1 < _MOST_LOSSES:
            self.queue.retry(replace(stack, losses=stack.losses + 1))
        elif half := len(stack.runs) // 2:  # narrows down on the run at fault, or on a size that fits
            if isinstance(outcome, WorkerLostError) or outcome.out_of_memory:
                stack.group.most = min(stack.group.most, half)
            self.queue.retry(Stack(stack.runs[:half], stack.group), Stack(stack.runs[half:], stack.group))
        else:
            self.failed[stack.runs[0].key] = getattr(outcome, "message", f"{outcome}, {_MOST_LOSSES} times")

    def _keep(self, run: Planned, result: dict[str, Any]) -> None:
        provenance = {"commit": self.project.commit, **result["provenance"]}
        if run.key in self.modified:
            provenance["modified"] = True
        record = {
            "key": run.key,
            "settings": run.values,
            "basis": run.basis,
            **result,
            "provenance": provenance,
        }
        self.project.store.put(record)
        self.project.checkpoint(run.key).unlink(missing_ok=True)
        self.done.append(cost(run))
        self.events.put(run.key)

    @staticmethod
    def _call(worker: Worker, action: Action, task: Task) -> Any:
        try:
            return worker.call(action, task)
        except WorkerLostError as error:
            return error
