"""Dates and times as the ISO 8601 text in which they are stored and compared."""

import datetime as dt
import re

import numpy as np

ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?"
TYPES = (dt.date, dt.time, np.datetime64)
# With these stripped from its end, `comparable` text is the same for a day and for its midnight,
# with or without "+00:00", and still sorts by time.
PADDING = "T0:.+"
_BELOW_MICROSECONDS = re.compile(r"\.\d{6}(\d*[1-9])")
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)


def iso_text(value: dt.date | dt.time | np.datetime64) -> str:
    """A date, time or datetime as text, in UTC if it has a zone."""
    if value != value:
        raise ValueError("NaT is not a date")
    if isinstance(value, np.datetime64):
        coarsest = "D" if np.datetime_data(value.dtype)[0] in "YMWD" else "s"
        text = comparable(str(value + np.timedelta64(0, coarsest)))  # type: ignore[call-overload]
        if text is None:
            raise ValueError(f"{value} is outside the years 1 to 9999")
        return text
    if isinstance(value, dt.time) and value.utcoffset() is not None:
        value = dt.datetime.combine(dt.date(2000, 1, 2), value).astimezone(dt.UTC).timetz()
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        value = value.astimezone(dt.UTC)
    return value.isoformat()


def comparable(text: object) -> str | None:
    """ISO 8601 text in the spelling that `iso_text` gives, or None for anything else."""
    if not isinstance(text, str) or not re.fullmatch(ISO, text):
        return None
    try:
        spelled = iso_text((dt.date if len(text) == 10 else dt.datetime).fromisoformat(text))
    except (ValueError, OverflowError):
        return None
    if "." in text and (finer := _BELOW_MICROSECONDS.search(text)):  # datetime has dropped these
        seconds, plus, zone = spelled.partition("+")
        microseconds = seconds if "." in seconds else f"{seconds}.000000"
        return f"{microseconds}{finer[1]:0<3}{plus}{zone}"
    return spelled


def microseconds(text: str) -> float | None:
    """The instant of ISO 8601 text, counted from 1970. None unless a float64 holds it exactly."""
    try:
        time = dt.datetime.fromisoformat(text)
    except ValueError:
        return None
    count = (time - (_EPOCH if time.tzinfo is None else _UTC_EPOCH)) // _MICROSECOND
    is_finer = len(text) > 26 and _BELOW_MICROSECONDS.search(text)
    return None if is_finer or float(count) != count or not 1 < time.year < 9999 else float(count)
