"""What Claude Code prints."""

from collections.abc import Callable
from posixpath import basename

from pytest_youbencha.agents.claude.actions import ClaudeActions
from pytest_youbencha.agents.events import EventParser, TokenCounter, tokens_from_fresh
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.core.words import some

_OPEN_MESSAGES = 1000
_REFUSALS_NAMED = 5


class ClaudeEvents(EventParser):
    def __init__(self, prompt: str, check_model: Callable[[str], None] | None = None) -> None:
        """`check_model` may raise to stop the call, once Claude Code has named its model."""
        super().__init__(prompt, ClaudeActions(prompt))
        self._check_model = check_model
        self.provider = "anthropic"
        self._result = Json()
        self._category = ""
        self._closed = TokenCounter()
        self._open: dict[str, tuple[str, Tokens | None]] = {}

    def on_event(self, event: Json) -> None:
        match event["type"].text, event["subtype"].text:
            case "system", "init":
                self.model, self.finished = event["model"].text or None, False
                if self.model and self._check_model:
                    self._check_model(self.model)
            case "system", "api_retry":
                self.retrying = api_fault(event["error"].text, event["error_status"].count)
            case "assistant", _:
                self._on_reply(event)
            case "user", _:
                for block in event["message"]["content"]:
                    if block["type"].text == "tool_result":
                        self.transcript.answer(block["tool_use_id"].text, _text(block["content"]))
            case "result", _:
                self._on_result(event)

    def _on_reply(self, event: Json) -> None:
        message = event["message"]
        if event["error"] or message["model"].text == "<synthetic>":
            self._category = event["error"].text
            self.transcript.say("system", _text(message["content"]))
            return
        self.heard()
        for block in message["content"]:
            if block["type"].text == "tool_use":
                self.called(block["id"], block["name"].text, block["input"])
            else:
                self.said(block["text"].text, by_subagent=bool(event["parent_tool_use_id"]))
        # A message comes again for each of its blocks, and the last count is the best.
        self._open[message["id"].text[:200]] = (message["model"].text, _counts(message["usage"]))
        if len(self._open) > _OPEN_MESSAGES:
            self._closed.add(*self._open.pop(next(iter(self._open))))

    def _on_result(self, event: Json) -> None:
        """Background subagents lead to several results. Each counts all that came before."""
        self._result, self.finished = event, True
        subtype, text = event["subtype"].text, event["result"].text
        if refused := [_refused_call(denial) for denial in event["permission_denials"]]:
            calls = some(list(dict.fromkeys(refused)), _REFUSALS_NAMED)
            self.warnings = [f"Claude Code's permissions refused {calls}"]
        if subtype == "error_max_turns":
            self.limit_reached = "turns"
        elif subtype == "error_max_budget_usd":
            self.limit_reached = "cost"
        elif event["is_error"] or subtype != "success":
            text = text or "\n".join(error.text for error in event["errors"]) or subtype
            category = f"{self._category} {event['terminal_reason'].text}".strip()
            self.fault = api_fault(text, event["api_error_status"].count, category)
        elif text and not self.replied and event["usage"]["output_tokens"].count != 0:
            # With `--output-format json` the result is all there is. A command's answer counts 0.
            self.said(text)
        elif text:
            self.conclude(text)

    def usage(self) -> Usage:
        result = self._result
        if not self.finished:
            for model, tokens in self._open.values():
                self._closed.add(model, tokens)
            return Usage(self._closed.by_model or None, complete=False)
        models = result["modelUsage"].items()
        counts = [(model, _model_counts(used)) for model, used in models]
        counter = TokenCounter(counts or [(self.model or "", _counts(result["usage"]))])
        # For a model that it does not know, Claude Code reports another model's price.
        guessed = any(used["costBasis"].text == "unknown" for _, used in models)
        return Usage(counter.by_model, None if guessed else result["total_cost_usd"].amount)


def _refused_call(denial: Json) -> str:
    """Name the tool and its file or program. The rest of a command may hold a secret."""
    given = denial["tool_input"]
    target = basename(given["file_path"].text) or given["command"].text.strip().partition(" ")[0]
    return f"{denial['tool_name'].text} {target}".strip()


def _text(content: Json) -> str:
    return content.text or "\n".join(block["text"].text for block in content)


def _counts(used: Json) -> Tokens | None:
    cache = used["cache_read_input_tokens"], used["cache_creation_input_tokens"]
    return tokens_from_fresh(used["input_tokens"], used["output_tokens"], *cache)


def _model_counts(used: Json) -> Tokens | None:
    cache = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
    return tokens_from_fresh(used["inputTokens"], used["outputTokens"], *cache)
