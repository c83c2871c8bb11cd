"""A JSON API with a token, pages and rate limits."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import httpx

from pytest_youbencha import __version__
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.retry_after import retry_after, server_time

TRIES = 4
LONGEST_WAIT_S = 300
_WAIT_WITHOUT_ADVICE_S = 60
_MAX_PAGES = 100
_MAX_REDIRECTS = 5


class ForgeError(TrialError):
    def __init__(self, message: str) -> None:
        super().__init__(Failure.CHECKOUT, message)


class NotFoundError(ForgeError):
    """No API has this. Forges answer the same for a private project without a token."""


class Api:
    def __init__(
        self,
        root: str,
        token_variables: Sequence[str],
        headers: Callable[[str | None], Mapping[str, str]],
        tell: Callable[[str], None],
    ) -> None:
        self._root, self._tell = root.rstrip("/"), tell
        name = next((name for name in token_variables if os.environ.get(name, "").strip()), None)
        token = os.environ[name].strip() if name else None
        if token and not (token.isascii() and token.isprintable()):
            raise ForgeError(f"{name} does not hold a token. Set it again")
        self._headers = {"User-Agent": f"pytest-youbencha/{__version__}", **headers(token)}
        self._advice = (
            f"Check that the token in {name} is valid and may read the project"
            if name
            else f"Put a token in {token_variables[0]}"
        )

    def get(self, path: str) -> Any:
        return self._json(self._response(self._root + path))

    def send(self, method: str, path: str, body: Mapping[str, str]) -> None:
        """Try once only, since a request that got no answer may still have had its effect."""
        url = self._root + path
        try:
            response = httpx.request(method, url, json=body, headers=self._headers, timeout=30)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ForgeError(f"cannot reach {self._root}: {error}") from None
        if not response.is_success:
            status = f"{url} answered {response.status_code} {response.reason_phrase}"
            raise ForgeError(f"{status}. {self._advice}. It must be allowed to write comments")

    def pages(self, path: str) -> Iterator[Any]:
        """Every item of a list."""
        url = httpx.URL(self._root + path, params={"per_page": 100})
        for _ in range(_MAX_PAGES):
            response = self._response(str(url))
            yield from self._json(response)
            # Behind a proxy the link may name another host, and only this one gets the token.
            if link := response.links.get("next"):
                url = url.copy_with(query=httpx.URL(link["url"]).query)
            elif page := response.headers.get("x-next-page"):
                url = url.copy_set_param("page", page)
            else:
                return
        raise ForgeError(f"{self._root}{path} has more than {_MAX_PAGES} pages")

    def _response(self, url: str) -> httpx.Response:
        for attempt in range(TRIES):
            pause = float(os.environ.get("YB_RETRY_SECONDS", 1)) * 2**attempt
            try:
                response = self._follow(url)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = (
                    f"cannot reach {self._root}: {error}. Check source.host, or use --commit SHA, "
                    f"which needs no network"
                )
            else:
                if response.is_success:
                    return response
                if (wait := _rate_limit_wait(response, attempt)) is not None:
                    pause, problem = wait, self._announce(wait)
                elif response.is_server_error:
                    problem = f"{url} answered {response.status_code}. Try again later"
                else:
                    raise self._refusal(url, response)
            if attempt + 1 < TRIES:
                time.sleep(pause)
        raise ForgeError(problem)

    def _follow(self, url: str) -> httpx.Response:
        """A renamed project redirects. The token goes to no other server."""
        for _ in range(_MAX_REDIRECTS):
            response = httpx.get(url, headers=self._headers, timeout=30)
            if not response.has_redirect_location:
                break
            here, there = response.url, response.url.join(response.headers["location"])
            if (here.scheme, here.netloc) != (there.scheme, there.netloc):
                site = f"{there.scheme}://{there.netloc.decode()}"
                raise ForgeError(f"{self._root} redirects to {site}. Correct source.host")
            url = str(there)
        return response

    def _announce(self, wait: float) -> str:
        problem = f"the rate limit of {self._root} is used up"
        if wait > LONGEST_WAIT_S:
            raise ForgeError(
                f"{problem} for {wait / 60:.0f} more minutes. {self._advice}, or use --commit SHA"
            )
        self._tell(f"{problem}; waiting {wait:.0f} s")
        return f"{problem}. Try again later"

    def _refusal(self, url: str, response: httpx.Response) -> ForgeError:
        status = f"{url} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in (404, 410):
            return NotFoundError(
                f"{status}. Check the number. If the project is private: {self._advice}"
            )
        return ForgeError(f"{status}. {self._advice}")

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise NotFoundError(
                f"{response.url} did not answer with JSON. Check source.provider and source.host"
            ) from None


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """Seconds to wait, or None if this refusal is not a rate limit."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if (asked := retry_after(headers)) is not None:
        return asked
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdigit():
            return max(1, int(reset) - server_time(headers) + 1)
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return float(_WAIT_WITHOUT_ADVICE_S << attempt)
    return None
