"""Dates and times as people write them."""

import contextlib
import datetime
import functools
import math
import re
from typing import Any, NamedTuple

import dateutil.parser

from input_pipeline.errors import InputError

DAY = 86_400  # seconds
_EPOCH = datetime.datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = 25_569  # 1970 as a spreadsheet counts days
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?:\s*([ap])\.?\s?m\b\.?)?", re.I)
_NUMERIC_DATE = re.compile(r"(?<![\d./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")


class Time(NamedTuple):
    """Seconds since 1970, by each way to read 01/02/2026, or NaN where that gives no date.

    A time of day without a date is under `DAY`.
    """

    month_first: float
    day_first: float


def time_of(value: Any) -> Time | None:
    """The moment that a cell names, or None for an empty cell, a word or a duration."""
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        seconds = (number - _SPREADSHEET_EPOCH) * DAY if number < 1e5 else number
        return Time(seconds, seconds) if seconds > 1e7 else None
    if text[4:5] == "-":  # by far the most common, and the quickest
        with contextlib.suppress(ValueError):
            seconds = _seconds(datetime.datetime.fromisoformat(text))
            return Time(seconds, seconds)
    seconds = 0
    if clock := _CLOCK.search(text):
        hour, minute, second, half = clock.groups("")
        hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
        seconds = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".") or 0)
    elif not re.search(r"\d", text):
        return None
    midnight = _midnight(f"{text[: clock.start()]}00:00{text[clock.end() :]}" if clock else text)
    if all(map(math.isnan, midnight)):
        raise InputError(f"{text[:40]!r} cannot be read as a time")
    return Time(midnight.month_first + seconds, midnight.day_first + seconds)


@functools.lru_cache(65_536)  # dateutil is slow, but a file has few days
def _midnight(text: str) -> Time:
    date = _NUMERIC_DATE.search(text)
    if not date:
        return Time(*[_parsed(text)] * 2)
    first, _, second, year = date.groups()
    readings = (f"{year:0>4}-{a}-{b}" for a, b in ((first, second), (second, first)))
    readings = (re.sub("^00", "20", reading) for reading in readings)
    month_first, day_first = (_parsed(text.replace(date[0], reading)) for reading in readings)
    return Time(
        month_first if int(first) <= 12 else math.nan, day_first if int(second) <= 12 else math.nan
    )


def _parsed(text: str) -> float:
    """The seconds since 1970 that a text names, or NaN.

    A zone that is given by its name alone is taken to be the same on every row.
    """
    try:
        return _seconds(
            dateutil.parser.parse(text, default=_EPOCH, tzinfos=lambda _, offset: offset)
        )
    except (ValueError, OverflowError):
        return math.nan


def _seconds(moment: datetime.datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
