"""The recipe for a Rust crate: a CARGO_HOME of its own, filled by `cargo fetch`."""

import posixpath
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pytest_youbencha.core.folders import remove
from pytest_youbencha.environments.recipe import (
    BuildStep,
    Commit,
    Fallback,
    Files,
    Package,
    Recipe,
    command_in,
    join,
    table,
    upwards,
)

MANIFESTS = ("Cargo.toml",)
SUFFIXES = (".rs",)
FOLDER = "cargo"
"""Within `$ENVIRONMENT_DIR`. It becomes CARGO_HOME once the build is over."""

_HOME = f'"$ENVIRONMENT_DIR/{FOLDER}"'
_TAKE_SETTINGS = (
    f'mkdir -p {_HOME} && for file in "${{CARGO_HOME:-$HOME/.cargo}}"/c*.toml; '
    f'do [ ! -f "$file" ] || cp "$file" {_HOME}; done'
)


def package(files: Files, folder: str) -> Package:
    about = table(files.toml(join(folder, "Cargo.toml")), "package")
    name, version = (about.get(key, "") for key in ("name", "version"))
    version = version if isinstance(version, str) else ""
    return Package("rust", folder, "cargo", "cargo test --offline", str(name), version)


def recipe(commit: Commit, folder: str) -> Recipe:
    files = commit.solved
    workspaces = (f for f in upwards(folder) if "workspace" in files.toml(join(f, "Cargo.toml")))
    root = next(workspaces, folder)
    names = ("Cargo.toml", "Cargo.lock", "rust-toolchain", "rust-toolchain.toml")
    below = (path for path in files.paths if not root or path.startswith(f"{root}/"))
    inputs = {p: files.text(p) for p in sorted(below) if posixpath.basename(p) in names}
    lock = join(root, "Cargo.lock")
    reason = f"Crates are those of {lock}, fetched by cargo."
    if lock not in files:
        reason = "There is no Cargo.lock, and cargo cannot resolve by date, so crates are today's."
    fetch = command_in(root, f"CARGO_HOME={_HOME} cargo fetch")
    steps = [BuildStep(_TAKE_SETTINGS), BuildStep(fetch)]
    if any(path in commit.touched for path in inputs):
        warning = "the reference's manifests do not load alone, so what they add may be missing"
        steps[1] = BuildStep(fetch, (Fallback("true", warning, "failed to (parse|load) manifest"),))
        steps.append(BuildStep(fetch, at_base=True))
    return Recipe(tuple(steps), (reason,), inputs, tools=("cargo",))


def tidy(home: Path) -> None:
    """Of the user's settings, keep those that name registries: cargo files crates under them."""
    config = home / "config.toml"
    text = config.read_text(errors="replace") if config.is_file() else ""
    sections = re.findall(r"(?ms)^\[(?:source|registries)\b.*?(?=^\[|\Z)", text)
    # The hidden files are locks and a database, which cargo writes to in place.
    for file in (*home.glob("c*.toml"), *home.glob(".*")):
        remove(file)
    if sections:
        config.write_text(re.sub(r"""\btoken\s*=\s*["'].*?["'],?""", "", "".join(sections)))


def installed(home: Path) -> Iterator[tuple[str, str]]:
    for manifest in home.glob("registry/src/*/*/Cargo.toml"):
        about = table(tomllib.loads(manifest.read_text(errors="replace")), "package")
        yield str(about.get("name", "")), str(about.get("version", ""))
