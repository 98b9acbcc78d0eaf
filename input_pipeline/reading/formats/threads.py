"""Gathers the rows of a table into conversations, and puts each in order."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from input_pipeline.errors import InputError, require
from input_pipeline.reading.formats.messages import Message, flattened
from input_pipeline.reading.formats.names import Keys
from input_pipeline.reading.formats.times import DAY, Time, time_of

_WHOLE_NUMBER = re.compile(r"(\d{1,19})(?:[.,]00?)?")
_OR_KEEP_ORDER = (
    "write times as 2026-03-01 14:05, or keep the file's order with columns=time=,date="
)


class _Row(NamedTuple):
    """The messages of one record, with what tells their place in the conversation."""

    turn: int | None
    time: Time | None
    messages: Sequence[Message]


class Threads:
    """The conversations of a file in which each is spread over many records."""

    def __init__(self) -> None:
        self._rows: dict[str, list[_Row]] = {}
        self._places: dict[str, int] = {}  # where each starts
        self._latest: str | None = None
        self._has_sure_turns = False

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(
        self, place: int, record: Mapping[Any, Any], keys: Keys, messages: list[Message]
    ) -> None:
        """Adds a record's messages to their conversation.

        An empty conversation cell is taken to be merged with the one above.
        """
        # An East Asian keyboard may type the same number in digits of either width.
        name = unicodedata.normalize("NFKC", flattened(record.get(keys.conversation)))
        is_merged = keys.conversation and not name
        if is_merged:
            require(self._latest is not None, "the conversation cell is empty")
            name = str(self._latest)
        rows = self._rows.setdefault(name, [])
        self._places.setdefault(name, place)
        self._latest = name
        if is_merged and keys.speaker and len(messages) == 1 and not messages[0].speaker:
            above = rows[-1].messages
            messages = [messages[0]._replace(speaker=above[-1].speaker)] if above else messages
        turn = self._turn(record[keys.turn], keys) if keys.turn else None
        time = None
        if (keys.time or keys.date) and not self._has_sure_turns:
            time = time_in(record, keys) or (rows[-1].time if rows else None)
        rows.append(_Row(turn, time, tuple(messages)))

    def in_order(self) -> Iterator[tuple[int, Iterator[Message]]]:
        """Each conversation's place and messages: by number, else by time, else as they stand."""
        times = [row.time for rows in self._rows.values() for row in rows if row.time]
        readings = [n for n in range(2) if not any(math.isnan(time[n]) for time in times)]
        # Rows of the same minute run in the same direction as the rest.
        is_reversed = (
            sum(_direction(rows[0].time, rows[-1].time) for rows in self._rows.values()) < 0
        )
        for name, place in self._places.items():
            yield place, self._ordered(self._rows.pop(name), readings, is_reversed)

    def _ordered(self, rows: list[_Row], readings: list[int], backwards: bool) -> Iterator[Message]:
        turns = {row.turn for row in rows}
        if None not in turns and (self._has_sure_turns or len(turns) == len(rows)):
            rows.sort(key=lambda row: row.turn or 0)
        elif times := [row.time for row in rows if row.time]:
            direction = _direction(times[0], times[-1])
            if direction < 0 or (backwards and not direction):
                rows.reverse()
                times.reverse()
            if len(times) == len(rows) and not _may_pass_midnight(times):
                rows = [rows[n] for n in _chronology(times, readings)]
        for row in rows:
            yield from row.messages

    def _turn(self, value: Any, keys: Keys) -> int | None:
        number = _WHOLE_NUMBER.fullmatch(text := flattened(value))
        if keys.turn not in keys.doubtful:
            self._has_sure_turns = True
            require(number, f"the turn {text[:20]!r} is no number")
        return int(number[1]) if number else None


def time_in(record: Mapping[Any, Any], keys: Keys) -> Time | None:
    """A record's time, from one column or from a date in one and a time of day in another."""
    try:
        time = time_of(record[keys.time]) if keys.time else None
        is_whole = time and not time.month_first < DAY
        date = time_of(record[keys.date]) if keys.date and not is_whole else None
    except InputError as error:
        raise InputError(f"{error}; {_OR_KEEP_ORDER}") from None
    if date and time:
        return Time(*(day - day % DAY + time.month_first for day in date))
    return time or date


def runs_backwards(first: Time | None, last: Time | None) -> bool:
    """Whether the first of two messages is dated after the last."""
    return _direction(first, last) < 0


def _direction(first: Time | None, last: Time | None) -> int:
    """The direction of two times: 1 if forwards however they are read, -1 if backwards, or 0."""
    if not first or not last or _may_pass_midnight([first, last]):
        return 0
    signs = {(b > a) - (b < a) for a, b in zip(first, last, strict=True) if not math.isnan(a + b)}
    return signs.pop() if len(signs) == 1 else 0


def _may_pass_midnight(times: list[Time]) -> bool:
    """Whether these are times of day so far apart that they say nothing of their order."""
    return times[0].month_first < DAY and max(times)[0] - min(times)[0] > DAY / 2


def _chronology(times: list[Time], readings: list[int]) -> tuple[int, ...]:
    """The places of the times, earliest first, if every way to read them agrees."""
    columns = list(zip(*times, strict=True))
    orders = {tuple(sorted(range(len(times)), key=columns[n].__getitem__)) for n in readings}
    require(orders, f"some dates have the day first and some the month; {_OR_KEEP_ORDER}")
    require(
        len(orders) == 1,
        "the order of this conversation depends on whether its dates have the day or the month "
        f"first; {_OR_KEEP_ORDER}",
    )
    return orders.pop()
