"""What Copilot CLI prints, and what only its usage file tells."""

from pathlib import Path

from pytest_youbencha.agents.copilot.actions import CopilotActions
from pytest_youbencha.agents.events import EventParser, TokenCounter, tokens_from_prompt
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json, read_document
from pytest_youbencha.core.usage import Tokens, Usage

USAGE_FILE = "usage.json"


class CopilotEvents(EventParser):
    def __init__(self, prompt: str, scratch: Path, *, on_github: bool) -> None:
        super().__init__(prompt, CopilotActions(prompt))
        self.provider = "github" if on_github else "custom"
        self._scratch = scratch
        self._on_github = on_github
        self._premium_requests: float | None = None

    def on_event(self, event: Json) -> None:
        data, by_subagent = event["data"], bool(event["agentId"])
        match event["type"].text:
            case "assistant.message":
                self.said(data["content"].text, by_subagent=by_subagent)
                self.model = self.model if by_subagent else data["model"].text or self.model
            case "tool.execution_start":
                self.called(data["toolCallId"], data["toolName"].text, data["arguments"])
            case "tool.execution_complete":
                content = data["result"]["content"].text or data["error"]["message"].text
                self.transcript.answer(data["toolCallId"].text, content)
            case "model.call_failure":
                self.retrying = api_fault(data["errorMessage"].text, data["statusCode"].count)
            case "session_limits_exhausted.requested":
                self.limit_reached = "cost"
            case "session.error" if not by_subagent:
                self._on_error(data)
            case "result":
                self.finished = True
                self._premium_requests = event["usage"]["premiumRequests"].amount

    def _on_error(self, error: Json) -> None:
        category, message = error["errorType"].text, error["message"].text
        if category == "session_limits" or message.startswith("Session limit"):
            self.limit_reached = "cost"
        else:
            category = category.replace("authentication", "unauthorized")
            self.fault = api_fault(message, error["statusCode"].count, category)

    def usage(self) -> Usage:
        """Only the usage file has tokens. With another provider, GitHub's units are all zero."""
        report = read_document(self._scratch / USAGE_FILE, self._scratch)
        by_model = None
        if isinstance(report["modelMetrics"].value, dict):
            models = report["modelMetrics"].items()
            counts = [(model, _counts(used["usage"])) for model, used in models]
            by_model = TokenCounter(counts).by_model
        if not self._on_github:
            return Usage(by_model)
        nano_credits = report["totalNanoAiu"].amount
        counted = nano_credits and report["aiCreditsStatus"].text not in ("unavailable", "partial")
        requests = report["totalPremiumRequestCost"].amount
        return Usage(
            by_model,
            credits=nano_credits / 1e9 if nano_credits and counted else None,
            premium_requests=self._premium_requests if requests is None else requests,
        )


def _counts(used: Json) -> Tokens | None:
    cache = used["cacheReadTokens"], used["cacheWriteTokens"]
    return tokens_from_prompt(used["inputTokens"], used["outputTokens"], *cache)
