"""`yb init --bench`: the files that a project starts with."""

from pathlib import Path

from pytest_youbencha.authoring.editing import document
from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.harvest.split import NOISE_PATTERNS
from pytest_youbencha.authoring.history import History
from pytest_youbencha.core.folders import repository_around, write_atomically
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import (
    BENCH_FOLDER,
    USUAL_DOCKERFILE,
)
from pytest_youbencha.workspace.origin import is_remote

_CONTAINER_NOTE = f"""
# `environment: auto` installs what each commit's own files ask for.
# Agents and tests run in a sandbox. To use a container, write a Dockerfile that holds the
# programs that the tests need.
# dockerfile: {USUAL_DOCKERFILE}
"""
_SMOKE = f"""\
apiVersion: {reading.API_VERSION}
kind: Evaluation
attempts: 1

tools:
  # Needs no account, and passes every task that is sound.
  - tool: reference

  # Lists multiply: this block is two setups.
  # - tool: claude-code
  #   model: [sonnet-5, opus-5]
  #   effort: medium

  # - tool: codex
  #   model: gpt-5.6-terra
  #   effort: medium
"""
_ATTRIBUTES = "# A patch applies only with the line endings that it was made with.\n*.patch -text\n"


def init_bench(project: Path) -> list[Path]:
    """Write the missing files in the repository's root, and return them."""
    clone = repository_around(project.absolute())
    root = clone or project
    folder = root / BENCH_FOLDER
    files = {}
    if not reading.find(folder, "config"):
        remote = History.at(clone).remote() if clone else None
        files[folder / "config.yaml"] = _config(remote, (root / USUAL_DOCKERFILE).is_file())
    if not reading.yaml_files(folder / "evaluations"):
        files[folder / "evaluations" / "smoke.yaml"] = _SMOKE
    if not (folder / ".gitattributes").exists():
        files[folder / ".gitattributes"] = _ATTRIBUTES
    for path, text in files.items():
        write_atomically(path, text)
    return list(files)


def _config(remote: str | None, has_dockerfile: bool) -> str:
    source = None
    if remote and is_remote(remote) and (address := Address.of_remote(remote)):
        owner, _, repo = address.path.rpartition("/")
        source = {
            "provider": address.provider,
            "host": address.site.removeprefix("https://"),
            "owner": owner,
            "repo": repo,
            "remote": without_login(remote),
        }
    harvest = {
        "prompt_source": "auto",
        "noise_patterns": list(NOISE_PATTERNS),
    }
    fields: dict[str, object] = {
        "defaults": {"cell_timeout": "20m"},
        "environment": None if has_dockerfile else "auto",
        "source": source,
        "harvest": harvest,
        "agent": {"allow_hosts": []},
    }
    return document("Project", fields) + _CONTAINER_NOTE
