"""No stored trial runs again because of a new default until the user has said so.

A default that can change a fingerprint has a name, which the entries made under it record, and it
explains certain facets. A trial is *outdated* if it differs from a stored one only in facets that
defaults explain, and has never been stored under those defaults.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import count, dollars, some
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import Entry
from pytest_youbencha.store.identity import TREE, key_of, known_differences

PAY_AGAIN = "--yb-pay-again"

_INSTRUCTIONS = "today's instructions"
_TREE = "starting tree"
_NO_SETTING = "No setting keeps them"
_KEEPING_THE_TREE = {
    "tree without answers": f"{_NO_SETTING}: their agent could read the reference or hidden tests",
    "tree with submodules": "To keep them, run 'git config submodule.NAME.update none' for each",
    "tree with LFS files": "To keep them, run 'git config lfs.fetchexclude \"*\"'",
}


@dataclass(frozen=True)
class Reason:
    """Why stored trials would run again, in words for the user."""

    cause: str
    how_to_keep: str = _NO_SETTING


@dataclass(frozen=True)
class Outdated:
    """A stored trial that would be paid for again, though the user has changed nothing."""

    record: TrialRecord
    reasons: list[Reason]


def names(trial: Trial) -> list[str]:
    """Return the names of the defaults that hold for a trial."""
    holding = [_INSTRUCTIONS, _TREE]
    if trial.sandbox.auto:
        holding.append(_sandbox_name(trial))
    return holding


def not_accepted(trial: Trial, entries: Sequence[Entry]) -> set[str]:
    """Return the defaults that a trial was never stored under, and that some entry lacks."""
    own = key_of(trial)
    accepted = {name for entry in entries if entry.key == own for name in entry.label.defaults}
    lacking = {
        name for entry in entries for name in names(trial) if name not in entry.label.defaults
    }
    return lacking - accepted


def outdated(
    trial: Trial, facets: Mapping[str, str], former: Mapping[str, str], entries: Sequence[Entry]
) -> Outdated | None:
    """Return the stored trial that only new defaults keep from being reused, if there is one.

    `former` are the trial's facets with the instruction files that release 1.1.0 gave it.
    """
    new = not_accepted(trial, entries)
    for entry in entries:
        stored = entry.record.identity
        unexplained = set(known_differences(facets, stored))
        reasons = []
        for name, explained, reason in _explanations(trial, facets, former, stored):
            if name in new and name not in entry.label.defaults and explained & unexplained:
                unexplained -= explained
                reasons.append(reason)
        if reasons and not unexplained:
            return Outdated(entry.record, reasons)
    return None


def message(trials: Sequence[Outdated]) -> str:
    """Say what would be paid for again and why, what keeps it, and how to go on."""
    by_reason: dict[Reason, list[TrialRecord]] = defaultdict(list)
    for trial in trials:
        for reason in trial.reasons:
            by_reason[reason].append(trial.record)
    cost = _cost([trial.record for trial in trials])
    lines = [f"{count(len(trials), 'stored trial')} ({cost}) would be paid for again:"]
    for reason, records in by_reason.items():
        tasks = some(dict.fromkeys(record.task for record in records), 3)
        lines.append(f"- {len(records):,} of {tasks} ({_cost(records)}), because {reason.cause}.")
        lines.append(f"  {reason.how_to_keep}.")
    lines.append(
        f"The run stops before any agent starts. To pay for these again, add {PAY_AGAIN}. "
        "--yb-fresh pays for every trial."
    )
    return "\n".join(lines)


def _explanations(
    trial: Trial, facets: Mapping[str, str], former: Mapping[str, str], stored: Mapping[str, str]
) -> Iterator[tuple[str, set[str], Reason]]:
    """Yield the name of each default, the facets that it can have changed, and what to say."""
    backend, earlier = trial.sandbox.backend, stored.get("sandbox", "none")
    keep = f"To keep them, write 'sandbox: {earlier}' in the file, or add --yb-sandbox {earlier}"
    if backend == earlier:
        cause = "'sandbox: auto' is the default, and leaves the agent more access than they had"
        yield _sandbox_name(trial), {"sandbox access"}, Reason(cause, keep)
    elif "container" not in (backend, earlier) and not trial.sandbox.why_unconfined:
        had = "no sandbox" if earlier == "none" else earlier
        cause = f"they ran with {had}, and the default, 'sandbox: auto', takes {backend} here"
        changed = {"sandbox", "sandbox settings", "sandbox access"}
        if earlier == "bubblewrap":
            keep = "To keep them, make bubblewrap work here. 'yb doctor' says what it lacks"
        yield _sandbox_name(trial), changed, Reason(cause, keep)

    added = facets.keys() - stored.keys()
    if (variant := trial.setup.variant) and variant.former:
        changed = set(known_differences(facets, former)) - set(known_differences(former, stored))
        changed |= {name for name in added if name.startswith("file ")}
        reason = Reason("the agent now also gets the files that the instructions link to or name")
        if variant.today_by_default:
            reason = Reason(
                "a task on a past commit now gets today's instruction files",
                "To keep them, set 'youbencha_instructions = false' in pytest's ini file",
            )
        yield _INSTRUCTIONS, changed, reason

    for name in sorted(added):
        if name.startswith(TREE):
            keep = _KEEPING_THE_TREE.get(name, _NO_SETTING)
            yield _TREE, {name}, Reason(f"the agent now starts from a {name}", keep)


def _sandbox_name(trial: Trial) -> str:
    return f"sandbox {trial.sandbox.backend}"


def _cost(records: Sequence[TrialRecord]) -> str:
    """Say what trials cost when they ran, judges included."""
    amounts = [usd for record in records for usd in (record.cost_usd, record.judge_cost_usd)]
    known = sum(usd for usd in amounts if usd is not None)
    if None not in amounts:
        return dollars(known)
    return f"at least {dollars(known)}" if known else "cost unknown"
