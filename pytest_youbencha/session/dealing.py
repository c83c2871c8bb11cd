"""The order in which trials start, where a budget or a comparison makes it matter."""

from collections.abc import Sequence

from pytest_youbencha.results.record import PlannedTrial


def dealing_order(trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
    """Put all first attempts before any second one, and the sides of a task next to each other.

    So a run that is cut short is fair, and a provider that drifts affects both sides alike.
    """
    tasks = {task: index for index, task in enumerate(dict.fromkeys(t.task for t in trials))}
    has_variants = any(trial.control for trial in trials)
    # A stored control costs nothing, and the stopping rule is quicker with it at hand. It must be
    # whole, or a run that stopped early would be dealt in another order when it is repeated.
    to_run = {trial.setup for trial in trials if not trial.is_stored}

    def place(numbered: tuple[int, PlannedTrial]) -> tuple[bool, int, int, int]:
        position, trial = numbered
        task = tasks[trial.task]
        # The side that goes second may find the provider's cache warm, so they take turns.
        if has_variants and (task + trial.attempt) % 2 == 0:
            position = -position
        return trial.setup in to_run, trial.attempt, task, position

    return [trial for _, trial in sorted(enumerate(trials), key=place)]
