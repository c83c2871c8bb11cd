"""Stands in for an agent and for its judge. It only pretends its actions and costs.

As the agent, it documents its change and reads every file only if AGENTS.md asks. It runs the
tests without being told, and never writes a docstring.
"""

import json
import os
import sys
from pathlib import Path


def work() -> float:
    rules = Path("AGENTS.md").read_text()
    read = ["splitbill/money.py"]
    if "Read every file" in rules:
        read = sorted(map(str, Path("splitbill").glob("*.py")))
    with open("splitbill/money.py", "a") as money:
        money.write("\n\ndef total(amounts: list[int]) -> int:\n    return sum(amounts)\n")
    if "README.md" in rules:
        with open("README.md", "a") as readme:
            readme.write("\n`money.total` sums a list of amounts in cents.\n")
    actions = [*({"read": path} for path in read), {"command": "python3 -m pytest"}]
    Path(os.environ["YB_ACTIONS_FILE"]).write_text("\n".join(map(json.dumps, actions)))
    print("I added money.total.")
    return 0.08 + 0.01 * len(read)


def judge(attempt: str) -> float:
    """Judge the first four rules. The task gives no occasion for a release."""
    signs = ("File README.md", "Ran: python3 -m pytest", "Read: splitbill/ledger.py", '+    """')
    verdict: dict[str, list[int]] = {"followed": [], "broken": []}
    for number, sign in enumerate(signs, 1):
        verdict["followed" if sign in attempt else "broken"].append(number)
    print(json.dumps(verdict))
    return 0.01


_, is_judge, attempt = sys.stdin.read().partition("\n# The attempt\n")
cost = judge(attempt) if is_judge else work()
Path(os.environ["YB_USAGE_FILE"]).write_text(json.dumps({"cost_usd": cost}))
