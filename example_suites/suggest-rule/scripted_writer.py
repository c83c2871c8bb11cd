"""Plays a writer. One of its two edits quotes a task, and `yb suggest` rejects that."""

import re
from pathlib import Path

RULE = "Mention every new function in README.md."

attempts = {path.stem: path.read_text() for path in sorted(Path("attempts").glob("*.md"))}
undocumented = [name for name, text in attempts.items() if "README.md" in text]
if undocumented:
    prompt = re.search(r"Add money.*", attempts[undocumented[0]])[0]
    instructions = Path("AGENTS.md")
    title, rest = instructions.read_text().split("\n", 1)
    instructions.write_text(f"{title}\n\n{prompt}\n{rest}\n{RULE}\n")
    print(f"""```yaml
mistakes:
  - mistake: It adds a function and does not document it.
    attempts: [{", ".join(undocumented)}]
    edit: {RULE}
```""")
