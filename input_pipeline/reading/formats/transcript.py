"""Plain transcripts, with a line for each message, as in "Customer: Where is my order?"."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from input_pipeline.errors import InputError
from input_pipeline.reading import roles
from input_pipeline.reading.formats.rows import SEPARATORS, Opening
from input_pipeline.storage.files import Lines

logger = logging.getLogger(__name__)

_BREAK = re.compile(  # a line between conversations: empty, a rule, or a numbered title
    r"|={3,}|-{3,}|\W*(?:conversation|dialog|dialogue|chat) ?#?\d+\W*", re.IGNORECASE
)
_STAMP = re.compile(r"\s*(?:\[\d[^]]{3,30}]\s*|\d[\d/.,: -]{3,22}(?:\s?[AaPp][Mm])?\s-\s)")
_LABELLED = re.compile(
    rf"(?:{_STAMP.pattern}|\s*)"  # an app's time
    r"""(?:\#+\ ?)?\**(\+[\d ()-]{6,20}|[^\W\d][\w.'’-]{0,29}(?:\ [\w.'’()-]{1,29}){0,2})
    [*\#]*\s*  # after a telephone number or up to three words
    [:：](?!//|(?<=\d:)\d)(?:\*\*(?=\s))?(.*)  # not the colon of an address or a time""",
    re.VERBOSE | re.DOTALL,
)
_HEADING = re.compile(r"(?=### ?(?:Human|User|Assistant):)")
_INLINE = re.compile(r" (?=(?:Human|User|Customer|Assistant|AI|Agent|Bot): )")

Said = list[dict[str, str]]


def is_labelled(line: str) -> bool:
    """Whether a line starts with the name of a speaker."""
    return bool(_LABELLED.match(line))


def is_stamped(line: str) -> bool:
    """Whether a line starts with a date or a time."""
    return bool(_STAMP.match(line))


def is_transcript(opening: Opening) -> bool:
    """Whether lines have speakers, or stand in groups and are not the rows of a table."""
    filled = [line for _, line in opening if not _is_break(line)]
    is_table = any(sum(x in line for line in filled) > 0.8 * len(filled) for x in SEPARATORS)
    return _has_labels(opening) or (len(filled) < len(opening) and not is_table)


def transcript_records(path: Path, opening: Opening, lines: Lines) -> Iterator[tuple[int, object]]:
    """Each conversation with its first line. If lines have no labels, each is a turn."""
    labelled, has_warned = _has_labels(opening), False
    if labelled and is_stamped(opening[0][1]):
        lines = (line for line in lines if not _is_notice(line[1]))
    is_spaced = labelled and all(sum(map(is_labelled, x)) < 2 for _, x in _blocks(opening))
    for numbers, texts in _blocks(_single_spaced(lines) if is_spaced else lines):
        if not labelled:
            yield numbers[0], list(texts)
            continue
        if not is_labelled(texts[0]):
            raise InputError(
                f"{path}, line {numbers[0]}: a conversation starts here, after an empty line, "
                'but with no speaker such as "Customer:"'
            )
        messages, passed_over = _messages(texts)
        if passed_over and not has_warned:
            has_warned = True
            logger.warning(
                "%s, line %d: the label is not a role, so the line continues the message above",
                path,
                numbers[passed_over[0]],
            )
        yield numbers[0], messages


def messages_in(text: str) -> Said | None:
    """The messages of a transcript that is held in one string, or None if it is not one."""
    text = _HEADING.sub("\n", text).strip()
    lines = (text if "\n" in text else _INLINE.sub("\n", text)).splitlines(keepends=True)
    messages = _messages(lines)[0] if lines and is_labelled(lines[0]) else []
    return messages if messages[1:] or (messages and _is_role(messages[0]["speaker"])) else None


def _has_labels(opening: Opening) -> bool:
    labelled = [is_labelled(line) for _, line in opening if not _is_break(line)]
    return any(labelled[:1]) or 2 * sum(labelled) > len(labelled)


def _is_notice(line: str) -> bool:
    """Whether a line is a chat app's own, with a time but nothing like a speaker."""
    stamp = _STAMP.match(line)
    return bool(stamp and ":" not in line[stamp.end() :])


def _is_break(line: str) -> bool:
    return bool(_BREAK.fullmatch(line.strip()))


def _blocks(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[tuple[int, ...], tuple[str, ...]]]:
    """The numbers and texts of each run of lines between breaks."""
    for is_break, block in itertools.groupby(lines, lambda line: _is_break(line[1])):
        if not is_break:
            numbers, texts = zip(*block, strict=True)
            yield numbers, texts


def _single_spaced(lines: Lines) -> Lines:
    """The lines, with one empty line fewer in each gap.

    Where an empty line follows every message, it takes two to end a conversation.
    """
    for is_empty, run in itertools.groupby(lines, lambda line: line[1].isspace()):
        yield from itertools.islice(run, is_empty, None)


def _messages(lines: Sequence[str]) -> tuple[Said, list[int]]:
    """The messages, and the places of labels that were taken for text.

    Between a user and an assistant, a line such as "Step 1: ..." is no new speaker's.
    """
    matches = list(map(_LABELLED.match, lines))
    labels = {match[1].lower() for match in matches if match}
    has_roles = labels & roles.USER_ROLES and labels & roles.ASSISTANT_ROLES
    said: list[list[str]] = []
    passed_over = []
    for place, (line, match) in enumerate(zip(lines, matches, strict=True)):
        if match and (not has_roles or not said or _is_role(match[1])):
            said.append(list(match.groups()))
        else:
            said[-1].append(line)
            passed_over += [place] if match else []
    return [{"speaker": speaker, "text": "".join(text)} for speaker, *text in said], passed_over


def _is_role(label: str) -> bool:
    return label.lower() in roles.ROLES
