"""Act on a store's history: start and stop it, tag, compare, take back and forget."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from kdstore.errors import InputError, StateError
from kdstore.storage import catalog, points, versions
from kdstore.storage.points import Columns
from kdstore.storage.versions import ROW
from kdstore.store.changes import Contents, Diff
from kdstore.store.past import Past, Touched, as_contents, is_tag
from kdstore.store.recorder import Recorder, now
from kdstore.store.records import RecordTable
from kdstore.store.session import Session
from kdstore.store.validation import arrays
from kdstore.store.validation.arguments import brief
from kdstore.store.writer import Writer
from kdstore.typing import Array, Where

REVERSIBLE = ("scale", "saved")  # the settings that undo and revert put back
LAST = 2**62


class _Found(Exception):
    """Carries an answer out of a savepoint, which it undoes."""


def checked_message(message: object) -> str | None:
    if message is not None and not isinstance(message, str):
        raise InputError(f"a message is text, not {brief(message)}")
    arrays.check_text("message", [message])
    return message


class History:
    """Every method runs inside the session's `write`, but those that compare need only `read`."""

    def __init__(
        self, session: Session, records: RecordTable, writer: Writer, recorder: Recorder, past: Past
    ) -> None:
        self._session, self._db, self._records = session, session.db, records
        self._writer, self._recorder, self._past = writer, recorder, past

    # Keeping it

    def keep(self, on: bool, force: bool) -> None:
        session, state = self._session, self._session.state
        if on == self._recorder.is_on:
            return
        if on:
            session.change_settings(history=True)
            versions.add(
                self._db, versions.Entry(state.version, now(), "history starts", 0, 0, 0, None, b"")
            )
            self._recorder.begin()
        else:
            self._drop_before(LAST, force)
            state.version += 1  # so that a number never means two states
            session.change_settings(history=False)

    def tag(self, name: str) -> None:
        latest, tags = self._past.latest(), versions.read_tags(self._db)
        if not is_tag(name):
            raise InputError(
                f"{brief(name)} can't be a tag, which is text that is no number or date and has no "
                "spaces at its ends"
            )
        if tags.get(name, latest) != latest:
            raise InputError(f"the tag {brief(name)} names version {tags[name]}. Choose another")
        if name not in tags:
            versions.add_tag(self._db, name, latest)
            self._session.tick()

    def forget(self, before: Any, force: bool) -> int:
        number, oldest = self._past.number_of(before), versions.oldest(self._db)
        self._drop_before(number, force)
        versions.make_oldest(self._db, number)
        return number - oldest

    def _drop_before(self, number: int, force: bool) -> None:
        tagged = [tag for tag, at in versions.read_tags(self._db).items() if at < number]
        if tagged and not force:
            raise InputError(
                f"that would drop the version tagged {brief(tagged[0])}. If you mean to, force it "
                "(force=True, --force)"
            )
        versions.drop(self._db, -1, number - 1)
        self._session.change_settings(erase_due=True)

    # Comparing

    def diff(self, since: Any, until: Any) -> Diff:
        self._recorder.refuse_pending()
        past = self._past
        ends = past.number_of(since), past.latest() if until is None else past.number_of(until)
        keys = past.touched(min(ends), max(ends)).keys
        return self._diff(past.contents(ends[0], keys), past.contents(ends[1], keys))

    def _diff(self, before: Contents, after: Contents, dtype: Any = None) -> Diff:
        own = self._session.space.dtype
        return Diff(before, after, (dtype or own, own), self._session.settings["id_type"])

    def diff_from(self, pages: Iterable[Columns], id_type: str | None, dtype: Any) -> Diff:
        """The differences from the rows of another store. Only those that differ are held."""
        records, kind = self._records, self._session.settings["id_type"]
        if (id_type, kind) == ("text", "int"):
            raise InputError("the other store's ids are text, and this one's are whole numbers")
        before: Contents = {}
        after: Contents = {}
        seen = [np.empty(0, np.int64)]
        for rows in pages:
            theirs = as_contents(rows, "name" if id_type == "text" else "id")
            if (id_type, kind) == ("int", "text"):
                theirs = {str(id): content for id, content in theirs.items()}
            found = records.find(list(theirs), kind, ROW)
            ours = as_contents(found, records.id_column)
            seen.append(np.array(found["id"], np.int64))
            before |= {id: content for id, content in theirs.items() if ours.get(id) != content}
            after |= {id: content for id, content in ours.items() if theirs[id] != content}
        keys = np.concatenate([seen[0], *points.matching_ids(self._db, None)])
        after |= self._present(np.setdiff1d(keys, np.concatenate(seen)))
        return self._diff(before, after, dtype)

    def _present(self, keys: Array) -> Contents:
        found: Contents = {}
        for rows in self._records.pages_of(ROW, keys):
            found |= as_contents(rows, self._records.id_column)
        return found

    # Taking back

    def undo(self, version: Any) -> Diff:
        self._recorder.refuse_pending()
        past = self._past
        number = past.latest() if version is None else past.number_of(version)
        if number == versions.oldest(self._db):
            raise InputError(f"version {number} is the oldest, so nothing is known from before it")
        (entry,) = versions.entries(self._db, number - 1, number)
        earlier, since = json.loads(entry.settings or "{}"), past.settings(number)
        if "int" in (earlier.get("id_type"), earlier.get("label_type")):
            raise InputError(f"version {number} widened ids or labels, and there is no way back")
        touched, current = past.touched(number - 1, number), self._session.settings
        keys = np.union1d(touched.keys, self._namesakes(touched))
        then, now = past.contents(number, keys), self._present(keys)
        moved = self._diff(then, now)
        settings = {name: earlier[name] for name in REVERSIBLE if name in earlier}
        retuned = [name for name in settings if since.get(name, current[name]) != current[name]]
        if len(moved) or retuned:
            what = f"the id {brief(next(moved.fields()).id)}" if len(moved) else repr(retuned[0])
            raise StateError(
                f"version {number} can't be undone, as {what} has changed since. Undo the later "
                "version first, or use revert"
            )
        return self._take_back(touched, settings, f"undo version {number}")

    def revert(self, to: Any, where: Where) -> Diff:
        self._recorder.refuse_pending()
        past = self._past
        number = past.number_of(to)
        touched, earlier = past.touched(number, past.latest()), past.settings(number)
        settings = {name: earlier[name] for name in REVERSIBLE if name in earlier}
        if (conditions := self._records.conditions(where)) is not None:

            def matching_then() -> None:
                self._put_back(touched)
                raise _Found(points.matching(self._db, conditions, touched.keys.tolist()))

            try:
                self._session.write(matching_then, flush=True)
            except _Found as found:
                touched, settings = touched.among(np.array([*found.args[0]], np.int64)), {}
        return self._take_back(touched, settings, f"revert to version {number}")

    def _namesakes(self, touched: Touched) -> Array:
        """The keys under which the earlier text ids of some points are stored now."""
        keys: list[int] = []
        for rows in self._past.rows(touched) if self._records.id_column == "name" else ():
            keys += self._records.find(list(rows["name"]), "text", ("id",))["id"]
        return np.array(keys, np.int64)

    def _take_back(self, touched: Touched, settings: dict[str, Any], message: str) -> Diff:
        session, keys = self._session, np.union1d(touched.keys, self._namesakes(touched))
        before = self._present(keys)
        if changed := {k: value for k, value in settings.items() if value != session.settings[k]}:
            session.change_settings(**changed)
        self._put_back(touched)
        if "scale" in changed:
            for rows in self._records.pages(("id", "coords")):  # a small one could overflow them
                arrays.check_range(self._records.coords(rows), session.space)
        assert session.savepoint
        session.savepoint.message = session.message or message
        return self._diff(before, self._present(keys))

    def _put_back(self, touched: Touched) -> None:
        self._writer.erase_keys(np.union1d(touched.keys, self._namesakes(touched)))
        for rows in self._past.rows(touched):
            self._writer.put_back(rows)

    def go_back(self, number: int) -> None:
        """Make a private copy of a store what it was at a version, as if nothing had come after."""
        session, past = self._session, self._past
        touched, earlier = past.touched(number, past.latest()), past.settings(number)
        fields = earlier.pop("fields", None)
        session.change_settings(history=False)
        self._writer.erase_keys(touched.keys)
        if "label_type" in earlier:  # then no point that is left has a label
            session.flush()
            self._records.clear_labels()
        if earlier:
            session.change_settings(**earlier)
        for rows in past.rows(touched):
            self._writer.put_back(rows)
        if fields is not None:
            catalog.replace_fields(self._db, fields)
        versions.drop(self._db, number + 1, LAST)
        session.state.version = number
        session.change_settings(history=True)
        self._recorder.begin()
