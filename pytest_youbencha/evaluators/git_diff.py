"""`git-diff`: limits on the size and spread of the change, and on the files that it touches."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_youbencha.core.settings import OneOrMany, Settings, key_error
from pytest_youbencha.core.words import count, some
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.results.check import Check
from pytest_youbencha.workspace.change import FileChange, Globs, check_glob
from pytest_youbencha.workspace.trees import Change

_Count = Annotated[int, Field(ge=0)] | None
_Bits = Annotated[float, Field(ge=0)] | None
_FILES_SHOWN = 20
_PATH_RULES = ("forbidden_paths", "required_paths")


def _matches_nothing(pattern: str) -> bool:
    return not pattern.strip() or pattern.startswith(("!", "#"))


def _stands_alone(pattern: str) -> str:
    if _matches_nothing(pattern):
        raise ValueError(
            f"'{pattern}' matches no file. Write a pattern as in .gitignore, such as *.lock or "
            f"docs/, with \\ before a first ! or #"
        )
    return pattern


_Glob = Annotated[str, AfterValidator(check_glob)]
PathPattern = Annotated[_Glob, AfterValidator(_stands_alone)]
"""A pattern that stands alone, and so cannot be an exception to others."""

Ignore = Annotated[
    OneOrMany[_Glob],
    Field(description="Files that do not count, as in .gitignore."),
]


class Limits(Settings):
    """A number is an inclusive limit, and is named `min_` or `max_` plus its metric."""

    refuse_unknown = "assertion"

    max_files_changed: _Count = None
    max_lines_added: _Count = None
    max_lines_removed: _Count = None
    max_total_changes: _Count = None
    min_change_entropy: _Bits = None
    max_change_entropy: _Bits = None
    forbidden_paths: Annotated[OneOrMany[_Glob], Field(min_length=1)] | None = Field(
        None, description="No such file may be added, edited, moved or deleted. As in .gitignore."
    )
    required_paths: Annotated[OneOrMany[PathPattern], Field(min_length=1)] | None = Field(
        None, description="For each pattern, such a file must be added or edited."
    )

    @model_validator(mode="before")
    @classmethod
    def _no_limit_is_blank(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, Mapping) else ():
            if value is None:
                needed = "a pattern" if key in _PATH_RULES else "a number"
                raise key_error(key, f"this limit has no value. Give it {needed}, or remove it")
        return data

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        low, high = self.min_change_entropy, self.max_change_entropy
        if low is not None and high is not None and low > high:
            raise key_error("min_change_entropy", "this is above max_change_entropy. Swap them")
        if self.forbidden_paths and all(map(_matches_nothing, self.forbidden_paths)):
            raise key_error(
                "forbidden_paths", "these forbid nothing. Start with a pattern such as *"
            )
        return self


class GitDiffConfig(Settings):
    needless_keys = frozenset({"include_entropy"})

    assertions: Limits = Field(default_factory=Limits)
    ignore: Ignore = Field([])


class GitDiff(Evaluator):
    name = "git-diff"
    Config = GitDiffConfig
    config: GitDiffConfig

    def evaluate(self, subject: Subject) -> Check:
        ignore = Globs(self.config.ignore)
        counted: list[FileChange] = []
        ignored: list[str] = []
        for file in subject.change.files:
            # Moving a file to an ignored place must not hide that it is gone.
            if file.path in ignore and file.old_path in ignore:
                ignored.append(file.path)
            else:
                counted.append(file)
        metrics = measure(counted)
        limits = self.config.assertions.model_dump(exclude_none=True)
        broken = {
            f"{name} {limit:.10g}": violation
            for name, limit in limits.items()
            if name not in _PATH_RULES and (violation := _violation(name, limit, metrics))
        }
        broken |= _path_violations(self.config.assertions, subject.change)
        violations = list(broken.values())
        files = count(len(counted), "file")
        size = f"{files} changed, +{metrics['lines_added']} -{metrics['lines_removed']}"
        return Check.of(
            not violations,
            "; ".join(violations) or size,
            metrics=metrics | {"ignored_files": ignored, "violations": violations},
            causes=list(broken),
            details=_listing(counted, ignored),
            assertions=limits or None,
            artifacts=[subject.artifact(subject.workspace.folder.patch, "diff", "The change")],
        )


def measure(files: Sequence[FileChange]) -> dict[str, Any]:
    total = sum(file.changes for file in files)
    shares = [file.changes / total for file in files if file.changes]
    return {
        "files_changed": len(files),
        "lines_added": sum(file.additions for file in files),
        "lines_removed": sum(file.deletions for file in files),
        "total_changes": total,
        "change_entropy": math.fsum(share * math.log2(1 / share) for share in shares),
        "changed_files": [file.path for file in files],
        "file_changes": [
            {
                "path": file.path,
                "additions": file.additions,
                "deletions": file.deletions,
                "changes": file.changes,
                "status": file.status,
                "binary": file.binary,
                **({"old_path": file.old_path} if file.status == "renamed" else {}),
            }
            for file in files
        ],
    }


def _violation(name: str, limit: float, metrics: dict[str, Any]) -> str | None:
    bound, _, metric = name.partition("_")
    value = metrics[metric]
    if math.isclose(value, limit, rel_tol=1e-12) or (value < limit) == (bound == "max"):
        return None
    shown = str(value) if isinstance(value, int) else f"{value:.6g}"
    return f"{metric} {shown} {'>' if bound == 'max' else '<'} {name} {limit:.10g}"


def _path_violations(limits: Limits, change: Change) -> dict[str, str]:
    """Return the paths that break each rule. `ignore` hides no file from these."""
    broken = {}
    forbidden = Globs(limits.forbidden_paths or ())
    touched = dict.fromkeys(path for file in change.files for path in (file.old_path, file.path))
    if found := [path for path in touched if path in forbidden]:
        rule = f"forbidden_paths {', '.join(limits.forbidden_paths or ())}"
        broken[rule] = f"forbidden_paths: changed {some(found, _FILES_SHOWN)}"
    written = [file.path for file in change.files if file.new]
    for pattern in limits.required_paths or ():
        required = Globs([pattern])
        if not any(path in required for path in written):
            broken[f"required_paths {pattern}"] = f"required_paths: did not add or edit {pattern}"
    return broken


def _listing(counted: list[FileChange], ignored: list[str]) -> list[str]:
    largest = sorted(counted, key=lambda file: -file.changes)[:_FILES_SHOWN]
    lines = [
        f"{'binary' if file.binary else f'+{file.additions} -{file.deletions}':>10}  "
        + (f"{file.old_path} -> " if file.status == "renamed" else "")
        + file.path
        for file in largest
    ]
    if len(counted) > len(largest):
        lines.append(f"and {count(len(counted) - len(largest), 'file')} more")
    if ignored:
        lines.append(f"ignored: {some(ignored, _FILES_SHOWN)}")
    return lines
