"""Read a store's history: which version is meant, and what points and settings it had."""

import datetime as dt
import json
import numbers
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kdstore.errors import RESTORE, DamagedError, InputError, RowError, StateError, suggestion
from kdstore.kernels.ragged import runs
from kdstore.storage import dates, points, versions
from kdstore.storage.points import LOWEST_ID, Columns
from kdstore.storage.versions import ABSENT, ROW, Entry
from kdstore.store import cells
from kdstore.store.changes import Content, Contents, Log, Version
from kdstore.store.records import RecordTable
from kdstore.store.session import Session
from kdstore.store.validation import arrays, meta
from kdstore.store.validation.arguments import brief, is_number
from kdstore.typing import Array

_NUMBER = re.compile(r"-?[0-9]{1,18}")


class Touched(NamedTuple):
    """Points that some versions touched, and where each one's row from before those is."""

    keys: Array  # ascending
    sources: Array  # the version that kept it, or ABSENT

    def among(self, keys: Array) -> "Touched":
        chosen = np.isin(self.keys, keys)
        return Touched(self.keys[chosen], self.sources[chosen])


def is_tag(name: object) -> bool:
    """Whether text can be a tag: it is not what names a version in another way."""
    is_text = isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) == len(name)
    return is_text and not (_NUMBER.fullmatch(str(name)) or re.fullmatch(dates.ISO, str(name)))


class Past:
    """Every method runs inside the session's `read` or `write`."""

    def __init__(self, session: Session, records: RecordTable) -> None:
        self._session, self._db, self._records = session, session.db, records

    def latest(self) -> int:
        if not self._session.settings["history"]:
            raise StateError(
                f"{self._session.path} keeps no history. Start it with keep_history(True) or "
                "`kdstore history STORE --on`"
            )
        return self._session.state.version

    def number_of(self, when: Any) -> int:
        """The version that a number, a tag, a date or a time names."""
        latest, oldest = self.latest(), versions.oldest(self._db)
        if is_tag(when):
            tags = versions.read_tags(self._db)
            if when not in tags:
                raise InputError(f"there is no tag {brief(when)}.{suggestion(when, tags)}")
            return tags[when]
        if is_number(when, numbers.Integral) or _NUMBER.fullmatch(
            when if type(when) is str else ""
        ):
            number = int(when)
            if not oldest <= number <= latest:
                what = "has been forgotten" if 0 <= number < oldest else "does not exist"
                raise InputError(f"version {number} {what}. There are {oldest} to {latest}")
            return number
        found = versions.latest_by(self._db, _last_instant(when))
        if found is None:
            start = versions.entries(self._db, until=oldest)[0].time[:19]
            raise InputError(f"{when} is before the oldest version, which is of {start} UTC")
        return found

    def log(self, id: Any) -> Log:
        self.latest()
        entries, tags = versions.entries(self._db), versions.read_tags(self._db)
        if id is not None:
            keys = self._keys_of(id)
            touching = versions.replacing(self._db, keys)
            entries = [e for e in entries if e.number in touching or _adds_any(e, keys)]
        names: dict[int, tuple[str, ...]] = {}
        for name, number in tags.items():
            names[number] = (*names.get(number, ()), name)
        return Log(
            Version(
                number=entry.number,
                time=dt.datetime.fromisoformat(entry.time),
                message=entry.message,
                added=entry.added,
                changed=entry.changed,
                deleted=entry.deleted,
                tags=names.get(entry.number, ()),
            )
            for entry in reversed(entries)
        )

    def _keys_of(self, id: Any) -> list[int]:
        """The keys that an id has had. A text id that is deleted and comes back gets a new one."""
        (id,), kind = arrays.ids_or_labels("id", [id], None)
        keys = set(self._records.find([id], kind, ("id",))["id"])
        keys |= {id} if kind == self._session.settings["id_type"] == "int" else set()
        keys |= versions.keys_named(self._db, id) if kind == "text" else set()
        return sorted(keys)

    def touched(self, after: int, until: int) -> Touched:
        """What the versions after one and up to another touched."""
        keys, numbers = versions.replaced_keys(self._db, after, until)
        entries = [entry for entry in versions.entries(self._db, after, until) if entry.added]
        first, last = np.concatenate(
            [np.empty((0, 2), np.int64), *map(versions.runs_in, entries)]
        ).T
        arrivals = runs(first, last - first + 1)
        times = np.repeat([entry.number for entry in entries], [entry.added for entry in entries])
        if len(times) != len(arrivals):
            raise DamagedError(f"the history of {self._session.path} is damaged. {RESTORE}")
        keys, sources = np.append(keys, arrivals), np.append(numbers, np.full(len(times), ABSENT))
        order = np.lexsort((np.append(numbers, times), keys))
        keys, firsts = np.unique(keys[order], return_index=True)
        return Touched(keys, sources[order[firsts]])

    def rows(self, touched: Touched) -> Iterator[Columns]:
        """The earlier rows of those points that had one, in the store's present types."""
        existed, settings = touched.sources != ABSENT, self._session.settings
        keys, sources = touched.keys[existed], touched.sources[existed]
        step = points.page_rows(self._session.space.dims) // 4
        for at in range(0, len(keys), step):
            found = versions.kept_rows(self._db, sources[at : at + step], keys[at : at + step])
            rows: Columns = dict(zip(ROW, map(list, zip(*found, strict=True)), strict=True))
            if settings["id_type"] == "text":
                pairs = zip(rows["id"], rows["name"], strict=True)
                rows["name"] = [str(key) if name is None else name for key, name in pairs]
            if settings["label_type"] == "text":
                rows["label"] = [label if label is None else str(label) for label in rows["label"]]
            yield rows

    def contents(self, number: int, keys: Array) -> Contents:
        """What those of some points that then existed held at a version."""
        later = self.touched(number, self.latest()).among(keys)
        present = self._records.pages_of(ROW, np.setdiff1d(keys, later.keys))
        found: Contents = {}
        for rows in (*self.rows(later), *present):
            found |= as_contents(rows, self._records.id_column)
        return found

    def settings(self, number: int) -> dict[str, Any]:
        """The settings that have changed since a version, as they were then."""
        earlier: dict[str, Any] = {}
        for entry in versions.entries(self._db, number):
            earlier = json.loads(entry.settings or "{}") | earlier
        return earlier

    def problems(self) -> list[str]:
        """What is wrong with the history."""
        entries = versions.entries(self._db)
        counts, found = self._check_rows()
        numbers = [entry.number for entry in entries]
        last = self._session.state.version
        if numbers != list(range(last - len(numbers) + 1, last + 1)):
            found.append("some versions are missing")
        elif bool(numbers) != self._session.settings["history"]:
            found.append("it does not agree with the setting that turns it on")
        for entry in entries[1:]:
            added = int((np.diff(versions.runs_in(entry)) + 1).sum())
            if (added, counts.pop(entry.number, 0)) != (entry.added, entry.changed + entry.deleted):
                found.append(f"version {entry.number} lacks some of its points, or has others")
        found += [f"it has points of version {number}, which it lacks" for number in counts]
        tags = versions.read_tags(self._db)
        found += [f"the tag {brief(t)} names no version" for t in tags if tags[t] not in numbers]
        remedy = f"`kdstore history STORE --off` gives it up. Or: {RESTORE}"
        return [f"the history is damaged: {text}. {remedy}" for text in found[:20]]

    def _check_rows(self) -> tuple[Counter[int], list[str]]:
        counts: Counter[int] = Counter()
        space, found, after = self._session.space, [], (-1, LOWEST_ID)
        while page := versions.page(self._db, after, points.page_rows(space.dims) // 4):
            counts.update(row.version for row in page)
            after = page[-1].version, page[-1].id
            try:
                arrays.check_range(cells.coordinates([row.coords for row in page], space), space)
                meta.decode([row.meta for row in page])
            except RowError as error:
                row = page[error.row]
                found.append(f"in version {row.version}'s row {row.id}, {error.cause}")
            except DamagedError:
                found.append(f"a row's meta, in version {after[0]} or before, is no JSON object")
        return counts, found


def as_contents(rows: Columns, id_column: str) -> Contents:
    contents = map(Content, *(rows[name] for name in Content._fields))
    return dict(zip(rows[id_column], contents, strict=True))


def _adds_any(entry: Entry, keys: list[int]) -> bool:
    first, last = versions.runs_in(entry).T
    return any(((first <= key) & (key <= last)).any() for key in keys)


def _last_instant(when: Any) -> str:
    """A time as versions have theirs. A day stands for its end, and no zone for UTC."""
    try:
        text = dates.iso_text(when) if isinstance(when, dates.TYPES) else when
        time = dt.datetime.fromisoformat(text)
        if len(text) == 10:
            time = dt.datetime.combine(time, dt.time.max)
        time = time.astimezone(dt.UTC) if time.tzinfo else time.replace(tzinfo=dt.UTC)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{brief(when)} is no version's number, tag, date or time") from None
    return time.isoformat(timespec="microseconds")
