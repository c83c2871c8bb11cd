"""Sorts a CLI's own error reports. Never give it what a tool or the model wrote."""

import re

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.results.transcript import Fault, shorten

_MAX_CHARS = 2000
_STATUS_IN_TEXT = re.compile(r"\b(?:status|HTTP|API Error)(?: code)?:? ([45]\d\d)\b", re.IGNORECASE)
_BY_STATUS = {
    401: Failure.LOGIN,
    403: Failure.LOGIN,
    404: Failure.CONFIG,
    408: Failure.SERVER,
    429: Failure.RATE_LIMIT,
}
_USED_UP = re.compile(
    r"hit your .{0,40}limit|usage.limit|insufficient.quota|quota.exceeded\b(?! for)"
    r"|out of (extra )?usage|daily quota|TerminalQuotaError|credit balance|out of credits",
    re.IGNORECASE,
)
"""These come with HTTP 429 like a rate limit, but last for hours."""
_OVERFLOW = re.compile(
    r"(prompt|input).(is.)?too.long|context.?(length|window).?exceeded|context.?overflow"
    r"|exceeds? (the )?(model.s )?(maximum |available )?context|maximum (context|prompt) length"
    r"|out of room in the model.s context|token count.{0,40} exceeds the (maximum|limit)"
    r"|max_prompt_tokens_exceeded|context_limit|blocking_limit",
    re.IGNORECASE,
)
_CUT_OFF = re.compile(
    r"response exceeded the \d+ output token maximum|reason: max_output_tokens"
    r"|response was truncated because it exceeded the token limit"
)
_BY_WORDS = {
    Failure.LOGIN: (
        r"not logged in|no authentication|authentication[ _]failed|unauthori[sz]ed|sign in again"
        r"|log in again|api.key (is )?(not valid|missing|expired)|invalid api.key"
        r"|missing environment variable"
    ),
    Failure.RATE_LIMIT: r"rate.?limit|too many requests|resource.exhausted|wait and try again",
    Failure.LIMIT: r"usage limit|quota|credit balance|out of credits|billing.error",
    Failure.SERVER: (
        r"overloaded|high demand|at capacity|server.error|unavailable|timed out|fetch failed"
        r"|stream disconnected|connection (error|failed|refused|reset)|(unable to|cannot) connect"
        r"|could not connect|error sending request|ECONN|ENOTFOUND|EAI_AGAIN"
    ),
    Failure.CONFIG: r"(model|agent).{0,80}(not found|not available|not supported)|no such agent",
}


def is_cut_off(fault: Fault) -> bool:
    """Whether a CLI gave up because the model's replies reached the limit on output tokens."""
    return bool(_CUT_OFF.search(fault.message))


def context_too_small(refusal: Fault) -> Fault:
    """Return the fault of a call whose first request did not fit into the model's context."""
    return Fault(
        Failure.MODEL,
        f"its context cannot hold the CLI's first request: {refusal.message}\n"
        "Give the model server a larger context, or choose another model",
    )


def api_fault(message: str, status: int | None = None, category: str = "") -> Fault:
    """Classify an error by its HTTP status where that decides, and else by its words."""
    message = shorten(message.strip(), _MAX_CHARS) or category or "it reported an error"
    if status is None and (found := _STATUS_IN_TEXT.search(message)):
        status = int(found[1])
    if status and str(status) not in message:
        message = f"{message} (HTTP {status})"
    if status in (402, 429, None) and (status == 402 or _USED_UP.search(f"{category} {message}")):
        return Fault(Failure.LIMIT, message, quota=True)
    if status in (400, 413, 422, None) and _OVERFLOW.search(f"{category} {message}"):
        return Fault(Failure.LIMIT, message, overflow=True)
    if status in _BY_STATUS:
        return Fault(_BY_STATUS[status], message)
    if status and status >= 500:
        return Fault(Failure.SERVER, message)
    for kind, words in _BY_WORDS.items():
        if re.search(words, f"{category} {message}", re.IGNORECASE):
            return Fault(kind, message, quota=kind is Failure.LIMIT)
    return Fault(Failure.CRASH, message)
