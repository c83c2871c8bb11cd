"""Installs a Node project without the packages that are gone from its registry.

No package manager can skip a locked package, so each is told to take an empty one in its place.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from pytest_youbencha.environments.recipe import BuildStep

STAND_IN = "left-out-package"
WITH_PNPM_HOOK = '--global-pnpmfile "$ENVIRONMENT_DIR/left-out/pnpmfile.cjs"'

_MOST_LEFT_OUT = 10
_NAME = r"((?:@[\w.-]+/)?[\w.-]+)"
_GONE = re.compile(
    rf"\b(?:404|410)\b.{{0,200}}?/{_NAME}/-/\S+\.tgz|/{_NAME}/-/\S+\.tgz.{{0,40}}?\b(?:404|410)\b"
    rf"|No matching version found for {_NAME}@"
)
_WRITE_SETTINGS = """\
const fs = require("fs"), [manager, names, ...manifests] = process.argv.slice(1);
const folder = process.env.ENVIRONMENT_DIR + "/left-out", empty = `file:${folder}/empty.tgz`;
const swap = (manifest, names, empty) => {
  for (const key of ["dependencies", "devDependencies", "optionalDependencies"])
    for (const name of names.split(" ")) if (manifest[key]?.[name]) manifest[key][name] = empty;
  return manifest;
};
const hook = `(manifest) => (${swap})(manifest, "${names}", "${empty}")`;
fs.writeFileSync(folder + "/pnpmfile.cjs", `exports.hooks = {readPackage: ${hook}}`);
for (const file of manager === "pnpm" ? [] : manifests) {
  const manifest = swap(JSON.parse(fs.readFileSync(file, "utf8").trim()), names, empty);
  const key = manager === "yarn" ? "resolutions" : "overrides";
  if (file === manifests[0])
    for (const name of names.split(" ")) manifest[key] = {...manifest[key], [name]: empty};
  fs.writeFileSync(file, JSON.stringify(manifest));
}"""
_PACK_THE_STAND_IN = (
    '(mkdir -p "$ENVIRONMENT_DIR/left-out/package" && cd "$ENVIRONMENT_DIR/left-out" && '
    f"""echo '{{"name": "{STAND_IN}", "version": "0.0.0"}}' > package/package.json && """
    "tar czf empty.tgz package)"
)


@dataclass(frozen=True)
class Project:
    manager: str
    manifests: Sequence[str]
    """The root's first."""
    declared: Collection[str]
    """The project's own dependencies."""
    install: BuildStep
    """Keeps to the lock file as far as the manifests allow."""
    gone: Sequence[str] = ()

    def without(self, output: str) -> BuildStep | None:
        """Return the step that leaves out what a failure names as gone, if that is anything new."""
        found = ("".join(groups) for groups in _GONE.findall(unquote(output)))
        gone = list(dict.fromkeys([*self.gone, *found]))
        if not len(self.gone) < len(gone) <= _MOST_LEFT_OUT:
            return None
        # An own dependency that the registry has never heard of is more likely private than gone.
        known = [f"(cd / && npm view {name} name)" for name in gone if name in self.declared]
        write = ["node", "-e", _WRITE_SETTINGS, self.manager, " ".join(gone), *self.manifests]
        first = " && ".join([*known, _PACK_THE_STAND_IN, shlex.join(write)])
        ways = (replace(way, command=f"{first} && {way.command}") for way in self.install.fallbacks)
        return BuildStep(
            f"{first} && {self.install.command}",
            tuple(ways),
            instead=replace(self, gone=gone).without,
            warning=f"left out, since the registry no longer has it: {', '.join(gone)}",
        )
