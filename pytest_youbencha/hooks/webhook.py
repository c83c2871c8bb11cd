"""The `webhook` hook."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator

from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.retry_after import retry_after
from pytest_youbencha.core.settings import Milliseconds
from pytest_youbencha.hooks.base import Hook, HookConfig, HookContext, HookError

if TYPE_CHECKING:
    import httpx

TRIES = 3
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) and "${" not in value else value


class WebhookConfig(HookConfig):
    url: str = Field(min_length=1)
    method: Annotated[Literal["POST", "PUT", "PATCH"], BeforeValidator(_upper)] = "POST"
    headers: dict[str, str] = Field(default_factory=dict)
    include_artifacts: bool = False
    retry_on_failure: bool = True
    timeout_ms: Milliseconds = 5000

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if "${" not in url and not url.strip().lower().startswith(("http://", "https://")):
            raise ValueError("the URL must start with https:// or http://")
        return url.strip()


class Webhook(Hook):
    Config = WebhookConfig
    config: WebhookConfig

    def secrets(self) -> list[str]:
        headers = self.config.headers.items()
        credentials = [v for k, v in headers if is_secret(k, v) or k.lower() == "authorization"]
        return [
            self.config.url,
            *credentials,
            *(value.split()[-1] for value in credentials if value.strip()),
        ]

    def run(self, context: HookContext) -> None:
        # Every run loads this module, and few need a library that takes 0.1 s to load.
        import httpx

        assert context.results
        body = {"text": headline(context.results), "results": context.results}
        if self.config.include_artifacts:
            body["artifacts_path"] = self.variables.own["ARTIFACTS_DIR"]
        tries = TRIES if self.config.retry_on_failure else 1
        for attempt in range(1, tries + 1):
            pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
            try:
                response = self._send(body)
            except (
                httpx.InvalidURL,
                httpx.LocalProtocolError,
                httpx.UnsupportedProtocol,
                ValueError,
            ):
                # The library's own words would repeat the URL or header, which are secret.
                raise HookError("its url or one of its headers is not valid") from None
            except httpx.HTTPError as error:
                problem = f"could not be reached ({type(error).__name__})"
            else:
                if response.is_success:
                    return
                problem = f"answered {response.status_code}"
                if response.status_code != 429 and not response.is_server_error:
                    break
                pause = max(pause, retry_after(response.headers) or 0.0)
            if pause > LONGEST_PAUSE_SECONDS:
                problem += f" and asked for a wait of {pause:.0f} s"
                break
            if attempt < tries:
                context.deadline.sleep(pause)
        raise HookError(
            f"{urlsplit(self.config.url).hostname} {problem}, after {attempt} of {tries} tries"
        )

    def _send(self, body: dict[str, Any]) -> "httpx.Response":
        import httpx

        headers = httpx.Headers({"Content-Type": "application/json"})
        headers.update({name: value.strip() for name, value in self.config.headers.items()})
        with (
            _unlogged(),
            httpx.stream(
                self.config.method,
                self.config.url,
                content=json.dumps(body),
                headers=headers,
                timeout=self.config.timeout_ms / 1000,
            ) as response,
        ):
            return response


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silence httpx, which logs each URL: pytest puts captured logs in its reports."""
    logger = logging.getLogger("httpx")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def headline(results: dict[str, Any]) -> str:
    """Return one line for chat, in which Slack reads no link or mention."""
    trial, summary = results["trial"], results["summary"]
    text = (
        f"{results['test_case']['name']} [{trial['setup']}]: {trial['outcome']}, "
        f"{summary['passed']} of {summary['total_evaluators']} checks passed"
    )
    line = " ".join(text.split())
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
