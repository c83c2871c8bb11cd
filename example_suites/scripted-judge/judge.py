"""Stands in for a model. It works in a copy of the agent's tree, and replies as a judge must."""

import json
import re
from pathlib import Path

SYNTAX = re.compile(r"[a-z]\*\d")
PLACES = {"documented": "README.md", "tested": "tests/test_*.py"}

scores, reasons = {}, {}
for assertion, pattern in PLACES.items():
    found = [str(path) for path in Path().glob(pattern) if SYNTAX.search(path.read_text())]
    scores[assertion] = 1 if found else 0
    reasons[assertion] = f"{found[0]} shows it." if found else f"Nothing in {pattern} shows it."

print(json.dumps({"reasons": reasons, "metrics": scores, "message": "Scored by a script."}))
