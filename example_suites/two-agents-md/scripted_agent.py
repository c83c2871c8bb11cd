"""Stands in for an agent. It adds the function, and documents it only if AGENTS.md asks."""

from pathlib import Path

with open("splitbill/money.py", "a") as money:
    money.write("\n\ndef total(amounts: list[int]) -> int:\n    return sum(amounts)\n")

if "README.md" in Path("AGENTS.md").read_text():
    with open("README.md", "a") as readme:
        readme.write("\n`money.total` sums a list of amounts in cents.\n")

print("I added money.total.")
