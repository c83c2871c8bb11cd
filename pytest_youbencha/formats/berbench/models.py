"""The model keys that need no overlay."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    id: str
    efforts: tuple[str, ...]


_BASIC = ("low", "medium", "high")
_FULL = (*_BASIC, "xhigh", "max")
_COPILOT = (
    "claude-sonnet-4.5",
    "claude-sonnet-4",
    "claude-haiku-4.5",
    "gpt-5",
    "gpt-5.1",
    "gpt-5.1-codex",
    "gpt-5.1-codex-mini",
    "gemini-3-pro-preview",
)

MODELS = {
    "claude-code": {
        key: Model(f"claude-{key}", (*_BASIC, "max") if key.endswith("4-6") else _FULL)
        for key in ("sonnet-5", "opus-5", "opus-4-8", "opus-4-7", "opus-4-6", "sonnet-4-6")
    },
    "codex": {
        key: Model(key, (*_FULL, "ultra"))
        for key in ("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna")
    },
    "copilot-cli": {key: Model(key, _BASIC) for key in _COPILOT},
}
"""By agent."""
