"""The model keys that need no overlay."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    id: str
    efforts: tuple[str, ...]


_BASIC = ("low", "medium", "high")
_FULL = (*_BASIC, "xhigh", "max")
_COPILOT = (
    *("claude-sonnet-5.5", "claude-sonnet-5", "claude-sonnet-4.6", "claude-haiku-5.5"),
    *("claude-fable-5.1", "claude-fable-5"),
    *("claude-opus-5.5", "claude-opus-5", "claude-opus-4.8", "claude-opus-4.8-fast"),
    *("gpt-6.1-sol", "gpt-6-sol", "gpt-6-luna", "gpt-6-astra"),
    *("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna"),
    *("gpt-5.5", "gpt-5.4", "gpt-5.4-mini", "gpt-5.3-codex", "gpt-5-mini"),
    *("gemini-4-argon", "gemini-3.8-flash", "gemini-3.7-flash"),
    *("grok-4.7", "grok-4.6", "grok-4.5", "kimi-k3", "mai-code-1.1-flash"),
)
"""Those that `copilot help config` lists in version 1.0.102."""
_EARLIER_COPILOT = (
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
    "copilot-cli": {
        **{key: Model(key, _FULL) for key in _COPILOT},
        **{key: Model(key, _BASIC) for key in _EARLIER_COPILOT},
    },
}
"""By agent."""
