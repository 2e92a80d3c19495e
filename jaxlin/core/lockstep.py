"""Running several jobs in step, so that one pass over the data serves them all.

A job is ordinary code, such as a solver, that now and then asks for a sum over the rows. It is
paused there until every other job has asked too. Each job has a thread, but only as a coroutine:
one runs at a time, in a fixed order, so results are repeatable and all hosts take the same turns.
"""

import contextvars
import itertools
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any


class Lockstep:
    """``serve`` answers a list of requests at once. It runs in the thread that started the jobs."""

    def __init__(self, serve: Callable[[list[Any]], list[Any]]) -> None:
        self._serve, self._running = serve, threading.local()

    def ask(self, requests: list[Any]) -> list[Any]:
        """The answers: at once outside a job, and in a job once all the others have asked."""
        job = getattr(self._running, "job", None)
        return self._serve(requests) if job is None else job.pause(requests)

    def map[T](self, function: Callable[[Any], T], arguments: Iterable[Any], most: int) -> list[T]:
        """``function`` of each argument, with ``most`` under way at a time. Jobs may call this."""
        pending = (_Job(function, argument, self._running) for argument in arguments)
        started: list[_Job] = []
        paused: list[_Job] = []
        try:
            while True:
                while len(paused) < most and (job := next(pending, None)):
                    started.append(job)
                    if job.resume([]):
                        paused.append(job)
                if not paused:
                    return [job.result for job in started]
                answers = iter(self.ask([each for job in paused for each in job.requests]))
                paused = [
                    job
                    for job in paused
                    if job.resume(list(itertools.islice(answers, len(job.requests))))
                ]
        finally:
            for job in started:
                job.close()


class _Job:
    """One call of a function, which can be paused and resumed."""

    def __init__(self, function: Callable[[Any], Any], argument: Any, running: Any) -> None:
        self.requests: list[Any] = []
        self.result: Any = None
        self._answers = SimpleQueue[list[Any] | None]()
        self._events = SimpleQueue[BaseException | bool]()
        context = contextvars.copy_context()  # it holds NumPy's error state
        arguments = self._run, function, argument, running
        threading.Thread(target=context.run, args=arguments, daemon=True).start()

    def resume(self, answers: list[Any]) -> bool:
        """Run the job until it pauses or ends, and say whether it has paused."""
        self._answers.put(answers)
        event = self._events.get()
        if isinstance(event, BaseException):
            raise event
        return event

    def close(self) -> None:
        """End the job at its next pause, if it has not ended yet."""
        self._answers.put(None)

    def pause(self, requests: list[Any]) -> list[Any]:
        self.requests = requests
        self._events.put(True)
        return self._wait()

    def _wait(self) -> list[Any]:
        answers = self._answers.get()
        if answers is None:
            raise GeneratorExit
        return answers

    def _run(self, function: Callable[[Any], Any], argument: Any, running: Any) -> None:
        running.job = self
        try:
            self._wait()
            self.result, self.requests = function(argument), []
        except BaseException as error:  # it is raised again by whoever resumed the job
            self._events.put(error)
        else:
            self._events.put(False)
