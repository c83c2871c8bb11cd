"""Finds a prompt that says too little for the change that it asks for."""

import re
from collections.abc import Iterable

from pytest_youbencha.core.patch import FilePatch
from pytest_youbencha.core.words import count

_EMPTY_WORDS = """
    a an the this that these those it its is are was were be been of to in on at by for from with
    and or but as so some more also now we i you my our please
    fix fixes fixed fixing bug bugs bugfix hotfix issue issues problem feat feature chore wip
    update updated updates change changed changes improve improved improvement improvements
    implement implemented make makes work works better correct correctly properly minor small
    various misc stuff thing things code test tests docs ref refs close closes resolves removed
"""
# Links, numbers of issues, and the headings and the checklist of a pull request's template.
_NOISE = re.compile(r"\w+://\S+|[#!]\d+|(?<=\n)(##|\s*[-*] \[[ x]\]).*(\n[a-z].*)*")
# Scripts with no spaces have about two characters to a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]{2,}")
_NAMES_A_FAULT = re.compile(r"\W*(fix|bug|hotfix)", re.IGNORECASE)
_NAMES_A_FEATURE = re.compile(r"\W*(feat|add|implement)", re.IGNORECASE)
_SAYS_WHAT_HAPPENS = re.compile(
    r"""\b(when|if|unless|while|after|before|until|should|must|instead|not|no|never|always|only|so
    |to|with|without|now|than|empty|missing|crash\w*|(return|raise|throw|support|allow|handle)s?)\b
    |n't""",
    re.IGNORECASE | re.VERBOSE,
)
_SOME_FAULT = re.compile(r"\b(bug|issue|problem)s? with\b", re.IGNORECASE)
_FEWEST_WORDS = 2
_LINES_PER_WORD = 12
_ENOUGH_WORDS = 20
_OBVIOUS_LINES = 4
_MANY_LINES = 25
_FEW_WORDS = 5


def telling_words(message: str) -> set[str]:
    """Return the different words of a message, less those that any message could have."""
    return set(_WORD.findall(_NOISE.sub("", message).lower())) - set(_EMPTY_WORDS.split())


def size_of(files: Iterable[FilePatch]) -> int:
    """Count the different lines that are added, so that a generated copy counts once."""
    lines = {line[1:].strip() for f in files for line in f.changed_lines() if line[0] == "+"}
    return sum(bool(re.match(r"(?![#*]|/[/*]).*\w", line)) for line in lines)


def says_what_happens(message: str) -> bool:
    return bool(_SAYS_WHAT_HAPPENS.search(_SOME_FAULT.sub("", _NOISE.sub("", message))))


def why_thin(message: str, lines: int) -> str | None:
    """`lines` is the size of the reference."""
    words = len(telling_words(message))
    if words < _FEWEST_WORDS:
        return "it does not say what should change"
    if words < min(_FEWEST_WORDS + lines // _LINES_PER_WORD, _ENOUGH_WORDS):
        return f"it has {count(words, 'word')} of substance for a change of {lines} lines"
    if says_what_happens(message) or _NAMES_A_FEATURE.match(message):
        return None
    if words <= _FEW_WORDS and lines > _OBVIOUS_LINES and _NAMES_A_FAULT.match(message):
        return "it names a fault, but says neither what goes wrong nor what should happen"
    if words < _ENOUGH_WORDS and lines > _MANY_LINES:
        return f"it names a subject, but no behaviour, for a change of {lines} lines"
    return None
