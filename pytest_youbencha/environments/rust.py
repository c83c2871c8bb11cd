"""The recipe for a Rust crate: its dependencies' sources, fetched by `cargo vendor`."""

import posixpath
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pytest_youbencha.environments.commit import Commit, Files, join, table, upwards
from pytest_youbencha.environments.recipe import Package, Recipe, Step, command_in

MANIFESTS = ("Cargo.toml",)
SUFFIXES = (".rs",)
FOLDER = "cargo"
"""Within `$ENVIRONMENT_DIR`. It becomes CARGO_HOME once the build is over."""

# Unlike `cargo fetch`, this leaves a folder that works without the user's registry settings.
_VENDOR = (
    f'mkdir -p "$ENVIRONMENT_DIR/{FOLDER}" && cargo vendor --respect-source-config '
    f'--versioned-dirs "$ENVIRONMENT_DIR/{FOLDER}/crates" > "$ENVIRONMENT_DIR/{FOLDER}/config.toml"'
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
    steps = [Step(command_in(root, _VENDOR))]
    if any(path in commit.touched for path in inputs):
        also = _VENDOR.replace("--versioned-dirs", "--versioned-dirs --no-delete").replace(
            ' > "$ENVIRONMENT_DIR/cargo/config.toml"', " > /dev/null"
        )
        steps.append(Step(command_in(root, also), at_base=True))
    return Recipe(tuple(steps), (reason,), inputs, tools=("cargo",))


def installed(home: Path) -> Iterator[tuple[str, str]]:
    for manifest in home.glob("crates/*/Cargo.toml"):
        about = table(tomllib.loads(manifest.read_text(errors="replace")), "package")
        yield str(about.get("name", "")), str(about.get("version", ""))
