"""Write each commit's version, in the commit's own transaction."""

import datetime as dt
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdstore.errors import StateError
from kdstore.storage import points, versions
from kdstore.storage.catalog import State
from kdstore.store.session import Session

# The settings that a past version has its own of. "fields" stands for the table of that name.
VERSIONED = ("scale", "saved", "id_type", "label_type", "signed_keys", "crs", "columns", "fields")


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="microseconds")


class Recorder:
    """A row is copied before its first change. An insert needs no copy: its key is noted."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.begin()
        session.recorder = self
        session.attach(self)

    @property
    def is_on(self) -> bool:
        return self._session.settings["history"]

    # As a part of the session

    def flush(self) -> None:
        pass

    def invalidate(self, since: State | None) -> None:
        pass

    def rollback(self, keep_pending: bool) -> None:
        while self._arrivals and self._arrivals[-1][0] > self._session.state.clock:
            self._arrivals.pop()

    def trim(self) -> None:
        pass

    # Recording

    def begin(self) -> None:
        """What is written from here on is the next version."""
        session = self._session
        self._clock = session.state.clock
        self._settings, self._fields = session.settings, session.fields
        self._arrivals: list[tuple[int, Sequence[int]]] = []  # each call's stamp and keys
        self._has_kept = self._has_deleted = False

    def refuse_pending(self) -> None:
        """Refuse to work from versions while the transaction has writes that are in none yet."""
        session = self._session
        if session.savepoint and self.is_on and session.state.clock != self._clock:
            raise StateError("diff, undo and revert must come before a transaction's other writes")

    def before_change(self, keys: Sequence[int] | None, deleting: bool = False) -> None:
        """These points, or with None all, are about to be changed or deleted."""
        if self.is_on:
            versions.keep_rows(self._session.db, self._session.state.version + 1, self._clock, keys)
            self._has_kept, self._has_deleted = True, self._has_deleted or deleting

    def after_insert(self, keys: Sequence[int]) -> None:
        if self.is_on:
            self._arrivals.append((self._session.state.clock, keys))

    def finish(self) -> None:
        """Write the version, unless the transaction has left everything as it was."""
        session, number = self._session, self._session.state.version + 1
        added = self._added(number)
        changed, deleted = versions.settle_rows(session.db, number) if self._has_kept else (0, 0)
        earlier = self._earlier_settings()
        if len(added) or changed or deleted or earlier.keys() - {"columns", "fields"}:
            assert session.savepoint
            entry = versions.Entry(
                number=number,
                time=now(),
                message=session.savepoint.message or session.message,
                added=len(added),
                changed=changed,
                deleted=deleted,
                settings=json.dumps(earlier) if earlier else None,
                arrivals=points.as_runs(added).astype("<i8").tobytes(),
            )
            versions.add(session.db, entry)
            session.state.version = number
        self._arrivals = []

    def _added(self, number: int) -> Any:
        """The keys that were not there before this version, and are now."""
        db = self._session.db
        parts = [
            np.arange(keys.start, keys.stop)
            if isinstance(keys, range)
            else np.array(keys, np.int64)
            for _, keys in self._arrivals
        ]
        keys = np.sort(np.concatenate(parts)) if parts else np.empty(0, np.int64)
        if self._has_deleted and parts:
            keys = np.setdiff1d(keys, versions.replaced_keys(db, number - 1, number)[0])
            pages = points.pages_of(db, ("id",), keys, points.PAGE_ROWS)
            keys = np.array([key for page in pages for key in page["id"]], np.int64)
        return keys

    def _earlier_settings(self) -> dict[str, Any]:
        session = self._session
        if session.settings is self._settings and session.fields is self._fields:
            return {}
        before, after = (
            settings | {"fields": {key: sorted(kinds) for key, kinds in fields.items()}}
            for settings, fields in (
                (self._settings, self._fields),
                (session.settings, session.fields),
            )
        )
        return {name: before[name] for name in VERSIONED if before[name] != after[name]}
