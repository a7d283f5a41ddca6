"""Simulated time. Threads become greenlets that run one at a time, so a seed decides everything."""

import math

from greenlet import GreenletExit, getcurrent, greenlet


class Process:
    """Once it is `dead`, its threads unwind at their next wait, and nothing that they do counts."""

    def __init__(self, host):
        self.host, self.threads, self.dead, self.events_set = host, [], False, 0

    def has_ended(self):
        return all(thread.dead for thread in self.threads)


def current_process():
    return getattr(getcurrent(), "process", None)


class Scheduler:
    """It stands in for the modules `time` and `threading`. `now_s` is the true Unix time."""

    def __init__(self, now_s):
        self.now_s, self._threads = now_s, []

    def time(self):
        return self.now_s

    monotonic = perf_counter = time

    def spawn(self, process, target):
        def run():
            try:
                target()
            except Exception:
                if not process.dead:
                    raise

        thread = greenlet(run, parent=getattr(getcurrent(), "scheduler", getcurrent()))
        thread.scheduler, thread.process, thread.due_s, thread.ready = thread.parent, process, 0, None
        process.threads.append(thread)
        self._threads.append(thread)
        return thread

    def wait(self, timeout_s=math.inf, ready=None):
        """On a simulated thread: let the others run until the time is up, or until `ready()`."""
        thread = getcurrent()
        thread.due_s, thread.ready = self.now_s + timeout_s, ready
        if not thread.process.dead:
            thread.scheduler.switch()
        if thread.process.dead:
            raise GreenletExit

    def run(self, length_s):
        end_s = self.now_s + length_s
        while True:
            self._threads = [thread for thread in self._threads if not thread.dead]
            if (runnable := next(filter(self._can_run, self._threads), None)) is not None:
                runnable.switch()
            elif self.now_s >= end_s:
                return
            else:
                self.now_s = min([end_s, *(thread.due_s for thread in self._threads)])

    def kill_all(self):
        for thread in self._threads:
            thread.process.dead = True
        self.run(0)

    def _can_run(self, thread):
        return thread.due_s <= self.now_s or thread.process.dead or (thread.ready and thread.ready())

    def Event(self):
        return _Event(self)

    def Thread(self, target, **_):
        return _Thread(self, target)


class _Event:
    def __init__(self, scheduler):
        self._scheduler, self._is_set = scheduler, False

    def set(self):
        self._is_set = True
        current_process().events_set += 1

    def clear(self):
        self._is_set = False

    def is_set(self):
        return self._is_set

    def wait(self, timeout_s):
        self._scheduler.wait(max(timeout_s, 0.001), self.is_set)


class _Thread:
    def __init__(self, scheduler, target):
        self._scheduler, self._target = scheduler, target

    def start(self):
        self._thread = self._scheduler.spawn(current_process(), self._target)

    def join(self, timeout_s):
        self._scheduler.wait(timeout_s, lambda: self._thread.dead)
