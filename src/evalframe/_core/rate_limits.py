"""What a provider says about its limits, and about how long to wait."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from math import inf
from time import time
from typing import Any

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"(\d{1,12}(?:\.\d+)?)(ms|h|m|s)")
DURATION = re.compile(rf"(?:{_PART.pattern})+")  # as in "6m0s" and "21.3s"

# The names of a quota's three headers, in each provider's spelling.
_REQUESTS = (
    "x-ratelimit-{}-requests",  # OpenAI, Azure, Groq
    "anthropic-ratelimit-requests-{}",
    "x-ratelimit-{}-requests-minute",
    "x-ratelimit-{}-req-minute",
    "x-ratelimit-{}",  # OpenRouter, Together and most gateways
    "ratelimit-{}",
)
_TOKENS = (
    "x-ratelimit-{}-tokens",
    "anthropic-ratelimit-tokens-{}",
    "x-ratelimit-{}-tokens-minute",
)


@dataclass(frozen=True, slots=True)
class Quota:
    """One limit, as it stood at a response. Providers don't say over what period it counts."""

    limit: float | None
    remaining: float | None
    reset_s: float | None  # until all of it is available again


@dataclass(frozen=True, slots=True)
class RateLimits:
    requests: Quota | None
    tokens: Quota | None


def rate_limits_in(headers: Mapping[str, Any]) -> RateLimits | None:
    """The limits that a response's headers state, or None if they state none."""
    found = {name.lower(): headers[name] for name in headers if "ratelimit" in name.lower()}
    if not found:
        return None
    requests, tokens = _quota(found, _REQUESTS), _quota(found, _TOKENS)
    return RateLimits(requests, tokens) if requests or tokens else None


def _quota(headers: Mapping[str, Any], spellings: tuple[str, ...]) -> Quota | None:
    for spelling in spellings:
        limit = _amount(headers.get(spelling.format("limit")))
        remaining = _amount(headers.get(spelling.format("remaining")))
        if limit == 0:  # as -1, a limit that is not stated: no request could be answered under it
            continue
        if limit is not None or remaining is not None:
            return Quota(limit, remaining, _until_reset(headers.get(spelling.format("reset"))))
    return None


def _until_reset(reset: Any) -> float | None:
    """A reset may also be a Unix time, in seconds or in milliseconds."""
    seconds = seconds_to_wait(reset)
    if seconds is None or seconds < 1e9:
        return seconds
    return max(0.0, (seconds / 1000 if seconds > 1e12 else seconds) - time())


def retry_after_in(headers: Mapping[str, Any]) -> float | None:
    """The seconds that a response's headers ask a client to wait."""
    found = {name.lower(): headers[name] for name in headers}
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := _amount(found.get(name))) is not None:
            return milliseconds / 1000
    return seconds_to_wait(found.get("retry-after"))


def seconds_to_wait(wait: Any) -> float | None:
    """A wait that is given as seconds, as a duration or as a date."""
    if wait is None:
        return None
    if (seconds := _amount(wait)) is not None:
        return seconds
    text = str(wait).strip()
    if DURATION.fullmatch(text):
        return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time())
    return None


def _amount(given: Any) -> float | None:
    """Azure sends -1 for a limit that it doesn't state."""
    try:
        return float(given) if 0 <= float(given) < inf else None
    except (TypeError, ValueError, OverflowError):
        return None
