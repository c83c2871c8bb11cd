"""Puts the JSON Schemas into the wheel. They are made from the models, and are not committed."""

import shutil
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SchemasHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.mkdtemp()
        # In an editable install a copy would go stale. There, `yb schema` writes them.
        if version == "editable":
            return
        yb = [sys.executable, "-B", "-m", "pytest_youbencha.cli.main"]
        subprocess.run([*yb, "schema", "--builtin", "-o", self._folder], cwd=self.root, check=True)
        build_data["force_include"][self._folder] = "pytest_youbencha/schemas"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
