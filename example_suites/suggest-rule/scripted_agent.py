"""Plays an agent that adds a function, and documents it only if AGENTS.md says so."""

import re
import sys
from pathlib import Path

name, builtin = re.search(r"money\.(\w+).* (\w+)\(\)", sys.stdin.read()).groups()
with Path("splitbill/money.py").open("a") as module:
    module.write(f"\n\ndef {name}(amounts):\n    return {builtin}(amounts)\n")
if "README.md" in Path("AGENTS.md").read_text():
    with Path("README.md").open("a") as readme:
        readme.write(f"\n`money.{name}` takes a list of amounts in cents.\n")
print(f"I added money.{name}.")
