"""`response`: patterns in the agent's final message."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_youbencha.core.settings import OneOrMany, Settings, key_error
from pytest_youbencha.core.words import count
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import shorten

_SHOWN_CHARS = 1500
_PART_IS_GONE = (
    "the verdict depends on a part of the message that was not kept: a secret that was redacted "
    "from an earlier run (use --yb-fresh), or text beyond a million characters"
)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"'{text}' is not a regular expression: {error}. Put \\ before a character that is "
            f"meant as it is"
        ) from None
    return text


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]
_Patterns = OneOrMany[Pattern]


class ResponseConfig(Settings):
    lenient_variables = frozenset({"matches", "not_matches"})

    matches: _Patterns = Field([], description="Regular expressions that must all be found.")
    not_matches: _Patterns = Field([], description="Regular expressions that must not be found.")

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.matches and not self.not_matches:
            raise key_error("matches", "there is nothing to check. Add 'matches' or 'not_matches'")
        return self


class Response(Evaluator):
    name = "response"
    reads_message = True
    applies_to_reference = False
    Config = ResponseConfig
    config: ResponseConfig

    def evaluate(self, subject: Subject) -> Check:
        message, config = subject.agent.final_message.replace("\r\n", "\n"), self.config
        missing = [p for p in config.matches if not re.search(p, message, re.MULTILINE)]
        found = [p for p in config.not_matches if re.search(p, message, re.MULTILINE)]
        if not subject.agent.message_is_whole and not found and (missing or config.not_matches):
            return Check("error", _PART_IS_GONE)
        violations = [
            *(f"does not match /{pattern}/" for pattern in missing),
            *(f"matches /{pattern}/, and must not" for pattern in found),
        ]
        patterns = len(config.matches) + len(config.not_matches)
        passed = f"the message meets {count(patterns, 'pattern')}"
        shown = shorten(subject.redactor.text(message), _SHOWN_CHARS) or "(the message is empty)"
        return Check.of(
            not violations,
            f"the message {'; '.join(violations)}" if violations else passed,
            causes=[f"the message {violation}" for violation in violations],
            metrics={"missing": missing, "forbidden": found, "message_length": len(message)},
            details=shown.splitlines() if violations else [],
            assertions=config.model_dump(exclude_defaults=True),
        )
