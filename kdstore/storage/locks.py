"""Locks: on a handle, between threads and asyncio tasks; and on a file, between processes."""

import os
import sys
import threading
from collections.abc import Generator
from typing import NamedTuple

from kdstore import errors

Steps = Generator[None, None, None]  # what a block does on entry and, after its one yield, on exit


class Owner(NamedTuple):
    """Who has a transaction or snapshot open."""

    thread: int
    task: object  # None outside asyncio


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except RuntimeError:  # no loop is running
        return None


class HandleLock:
    """Makes calls on one handle take turns, and keeps others out of an open block.

    A call holds `mutex` while it runs. A block only records its `owner`, so it can be ended from
    anywhere, and a wait for it can time out.
    """

    def __init__(self, path: str, timeout: float) -> None:
        self.mutex = threading.RLock()
        self.owner: Owner | None = None
        self._path = path
        self._timeout = min(max(timeout, 1.0), threading.TIMEOUT_MAX)
        self._ended = threading.Condition(self.mutex)
        self._calls = 0  # by owners, which shows that a block is still at work
        self._waiting = 0
        self._blocks: list[tuple[Steps, Owner]] = []  # the open ones, outermost first

    def wait_for_end(self, timeout: float) -> bool:
        """With `mutex` held, wait until no other thread has a block open."""
        self._waiting += 1
        try:
            return self._ended.wait_for(
                lambda: self.owner is None or self.owner.thread == threading.get_ident(), timeout
            )
        finally:
            self._waiting -= 1

    def wait_turn(self) -> None:
        """With `mutex` held, wait until the handle is ours. An idle block is waited for once."""
        while self.owner is not None and self.owner.thread != threading.get_ident():
            calls = self._calls
            if not self.wait_for_end(self._timeout) and calls == self._calls:
                raise errors.BusyError(
                    "another thread has left a transaction or snapshot open on this handle of "
                    f"{self._path} for {self._timeout:g} s. Give each thread its own handle"
                )
        if not self.is_mine():
            raise errors.StateError(
                f"another asyncio task has a transaction or snapshot open on this handle of "
                f"{self._path}. Give each task its own handle, or don't await inside the block"
            )
        self._calls += 1

    def is_mine(self) -> bool:
        """Whether the open block, if there is one, belongs to this thread and task."""
        owner = self.owner
        return owner is None or (
            owner.thread == threading.get_ident()
            and (owner.task is None or owner.task is _current_task())
        )

    def claim(self, block: Steps) -> None:
        """Begin a block, inside any that this thread and task have open."""
        if self._waiting and self.owner is None:  # or a loop of blocks would starve them
            self._ended.wait(0.001)
        self.wait_turn()
        self._blocks.append((block, Owner(threading.get_ident(), _current_task())))
        self.owner = self._blocks[-1][1]

    def is_innermost(self, block: Steps) -> bool:
        return bool(self._blocks) and self._blocks[-1][0] is block

    def disown(self, block: Steps) -> None:
        """End a block, and any left open inside it, by closing their steps."""
        try:
            while block in [steps for steps, _ in self._blocks]:
                self._blocks.pop()[0].close()
        finally:
            self.owner = self._blocks[-1][1] if self._blocks else None
            if self._waiting:
                self._ended.notify_all()

    def after_fork(self, keep_owner: bool) -> None:
        """Start afresh in a child, where the other threads are gone."""
        if not keep_owner:
            self.mutex, self.owner, self._blocks = threading.RLock(), None, []
        self._ended, self._waiting = threading.Condition(self.mutex), 0


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, on: bool) -> None:
        os.lseek(descriptor, 1 << 40, os.SEEK_SET)  # Windows bars others from the locked bytes
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if on else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, on: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if on else fcntl.LOCK_UN)


def try_lock(descriptor: int) -> bool:
    """Take the exclusive lock on an open file, if it is free. It ends with the process."""
    try:
        _lock(descriptor, True)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(descriptor: int) -> None:
    _lock(descriptor, False)
