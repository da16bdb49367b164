"""Crash a writer again and again, and verify the store each time. The tests run this too.

The writes are a fixed function of the step number, so a dict can replay them. After a crash the
store must hold the state after the last acknowledged step, or after the one that was under way.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import kdstore
from kdstore.errors import StorageError

State = dict[int, list[float]]
STEPS = ("insert", "move", "swap", "delete", "tidy")
SIZES = (2, 40, 3000, 6, 300)
KEPT = 7  # batches alive at a time


def _ids(batch: int) -> list[int]:
    return [batch * max(SIZES) + n for n in range(SIZES[batch % len(SIZES)] if batch >= 0 else 0)]


def _plan(step: int) -> tuple[str, State, list[int]]:
    """A step's kind, the points that it writes, and the ids that it deletes."""
    batch, kind = step // len(STEPS), STEPS[step % len(STEPS)]
    ids, old = _ids(batch), _ids(batch - KEPT)
    written = {"insert": ids, "move": ids[::2], "swap": ids[:20]}.get(kind, [])
    deleted = {"swap": old[::2], "delete": old[1::2]}.get(kind, [])
    points = np.random.default_rng(step).random((len(written), 3)).tolist()
    return kind, dict(zip(written, points, strict=True)), deleted


def _write(store: kdstore.Store, step: int) -> None:
    kind, written, deleted = _plan(step)
    if kind == "insert":
        store.insert(list(written.values()), ids=list(written))
    elif kind == "move":
        store.update(list(written), points=list(written.values()))
    elif kind == "swap":
        with store.transaction():
            for id_, point in written.items():
                store.insert(point, ids=id_, replace=True)
            store.delete(deleted)
    elif kind == "delete":
        store.delete(deleted)
    elif step % 4 == 0:
        store.rebuild()
    elif step % 4 == 1:
        store.compact()


def _replay(state: State, step: int) -> None:
    _, written, deleted = _plan(step)
    state.update(written)
    for id_ in deleted:
        del state[id_]


def _writer(path: Path, step: int, acknowledge: Connection, file_limit: int | None) -> None:
    import resource  # POSIX only

    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with kdstore.open(path, cache_mb=0.2 if step % 2 else 256) as store:
        if file_limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, unlimited[1]))
        try:
            while True:
                _write(store, step)
                step += 1
                acknowledge.send(step)
        except StorageError:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
            # Half the time, show that the same handle carries on once there is room.
            if file_limit and file_limit % 2:
                _write(store, step)
                acknowledge.send(step + 1)


def _crash(path: Path, step: int, fault: str, rng: np.random.Generator) -> int:
    """Run a writer from `step` into the fault; give the first step not acknowledged."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    limit = int(rng.integers(50_000, 1_500_000)) if fault == "full disk" else None
    writer = context.Process(target=_writer, args=(path, step, sender, limit), daemon=True)
    writer.start()
    sender.close()
    if fault == "kill":
        receiver.poll(120)
        time.sleep(rng.uniform(0, 0.2))
        writer.kill()
    with receiver:
        try:
            while True:
                step = receiver.recv()
        except EOFError:
            writer.join()
    assert writer.exitcode == (-9 if fault == "kill" else 0), f"writer exited {writer.exitcode}"
    return step


def _contents(path: Path) -> State:
    """What the store holds, given that it is sound and its tree finds the same points."""
    with kdstore.open(path) as store:
        assert store.check() == [], store.check()
        found: State = {}
        for batch in store.scan():
            found.update(zip(batch.ids.tolist(), batch.points.tolist(), strict=True))
        if found:
            assert store.nearest(list(found.values())).ids[:, 0].tolist() == list(found)
        return found


def soak(path: Path, fault: str, crashes: int) -> int:
    """Crash by "kill" or "full disk" so many times; give the number of steps that were stored."""
    rng, step = np.random.default_rng(0), 2 * len(STEPS)
    state: State = {}
    # The first steps run here, so that each forked writer starts with its kernels loaded.
    with kdstore.create(path, 3, leaf_size=16) as store:
        for early in range(step):
            _write(store, early)
            _replay(state, early)
    for _ in range(crashes):
        acknowledged = _crash(path, step, fault, rng)
        for done in range(step, acknowledged):
            _replay(state, done)
        step, found = acknowledged, _contents(path)
        if found != state and fault == "kill":
            _replay(state, step)
            step += 1
        assert found == state, f"after step {step} the store holds a state that was never committed"
    return step - 2 * len(STEPS)
