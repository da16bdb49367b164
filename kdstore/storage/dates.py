"""Dates and times as the ISO 8601 text in which they are stored and compared."""

import datetime as dt
import re
from typing import Any

import numpy as np

ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?"
TYPES = (dt.date, dt.time, np.datetime64)


def iso_text(value: Any) -> str:
    """A date, time or datetime as text, in UTC if it has a zone."""
    if value != value:
        raise ValueError("NaT is not a date")
    if isinstance(value, np.datetime64):
        has_time = np.datetime_data(value.dtype)[0] not in "YMWD"
        value = value.astype("datetime64[us]" if has_time else "datetime64[D]").item()
    if isinstance(value, dt.time) and value.utcoffset() is not None:
        value = dt.datetime.combine(dt.date(2000, 1, 2), value).astimezone(dt.UTC).timetz()
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        value = value.astimezone(dt.UTC)
    return value.isoformat()


def comparable(text: Any) -> str | None:
    """ISO 8601 text in the spelling that `iso_text` gives, or None for anything else."""
    if not isinstance(text, str) or not re.fullmatch(ISO, text):
        return None
    try:
        return iso_text((dt.date if len(text) == 10 else dt.datetime).fromisoformat(text))
    except (ValueError, OverflowError):
        return None
