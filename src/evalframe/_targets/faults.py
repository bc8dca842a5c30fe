"""Whose fault a failed call is: this request's, an outage, the account's, or not known.

One table decides for every protocol, and for the errors of SDKs inside agents and functions.
"""

import re
import ssl
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from traceback import walk_tb
from typing import Literal

from evalframe._core import Fatal, Status, Unavailable
from evalframe._core.errors import BrokenReply, describe
from evalframe._core.rate_limits import RateLimits, rate_limits_in, seconds_to_wait
from evalframe._targets.bodies import TooLong
from evalframe._targets.rejections import Rejection, read_rejection

# "request" fails the trial. "outage" is retried, and never scored. "account" would meet every
# further call of the model too. "unknown" is a rejection that may be the first or the third, which
# only another request can tell.
Owner = Literal["request", "outage", "account", "unknown"]

_LONGEST_WAIT_S = 600  # a provider that asks for more has run out of quota


@dataclass(frozen=True, slots=True)
class Fault:
    """What a failed call means.

    The `kind` of an outage is "rate_limit", "server", "connection" or "broken_reply".
    """

    owner: Owner
    kind: str
    cause: str = ""  # the words of the exception that decided it, which may hold a key
    wait_s: float | None = None  # what the provider asked for, in a header or in the body
    rate_limits: RateLimits | None = None

    @property
    def status(self) -> Status:
        """The trial's status. For an unknown rejection, once it has proved to be the request's."""
        if self.owner in ("outage", "account"):
            return "unavailable"
        return "timeout" if self.kind == "timeout" else "error"


@dataclass(frozen=True, slots=True)
class Rule:
    """A row of the table. A rejection must meet every condition that is set."""

    owner: Owner
    kind: str
    statuses: Collection[int | None] | None = None  # None among them: an error in a stream
    code: str | None = None  # a pattern for the whole of one of its codes
    parameter: str | None = None  # a pattern for the start of the field that it blames
    words: str | None = None  # a pattern within its message, in any case
    asks_to_wait: bool = False
    any_server: bool = False  # whether it also holds for a server that may not be a model's

    def matches(self, rejection: Rejection) -> bool:
        if not (rejection.from_model or self.any_server):
            return False
        if self.statuses is not None and rejection.status not in self.statuses:
            return False
        if self.asks_to_wait and rejection.wait_s is None:
            return False
        if self.code and not any(re.fullmatch(self.code, code) for code in rejection.codes):
            return False
        if self.parameter and not re.match(self.parameter, rejection.parameter):
            return False
        return not self.words or bool(re.search(self.words, rejection.message, re.IGNORECASE))


_BAD_REQUEST = (400, 422)
_A_SETTING = r"(?!messages|input)\w"  # a field of the request other than the conversation

# The first row that matches decides. Wording only tells apart the errors that share a status.
RULES = (
    # By code, whatever the status.
    Rule("account", "quota", code="insufficient_quota|exceeded_current_quota_error|billing_.*"),
    Rule("account", "quota", code="budget_exceeded|.*spend_limit.*|.*PerDay.*"),
    Rule("account", "key", code="invalid_api_key|API_KEY_.*|account_deactivated"),
    Rule("account", "model", code="model_(not_found|decommissioned)|(unknown|invalid)_model"),
    Rule("account", "model", code="DeploymentNotFound|OperationNotSupported"),
    Rule("account", "access", code="data_residency_mismatch|unsupported_country.*"),
    Rule(
        "account", "parameter", code="(unsupported|unknown)_(parameter|value)", parameter=_A_SETTING
    ),
    Rule("request", "blocked", code="content_filter|invalid_prompt|refusal|.*_policy(_violation)?"),
    # Worded as a long prompt, but an output limit or a setting that is too large meets them all.
    Rule("unknown", "rejected", _BAD_REQUEST, words=r"max_\w*tokens\W* is too large"),
    Rule("unknown", "rejected", _BAD_REQUEST, words=r"[1-9]\d* in the (completion|output)\)"),
    Rule("unknown", "rejected", code=".*_above_max_length", parameter=_A_SETTING),
    Rule("request", "too_long", code="context_length_exceeded|exceed_context_size_error"),
    Rule("request", "too_long", code="string_above_max_length|request_too_large"),
    Rule("request", "image", code=r"(\w+_)?image(_\w+)?"),
    Rule("request", "malformed_output", code="tool_use_failed|(json_validate|output_parse)_failed"),
    Rule("request", "rejected", code="previous_response_not_found"),
    # The exceptions to a status.
    Rule("outage", "rate_limit", [402], asks_to_wait=True),  # OpenRouter: too much is in flight
    Rule("outage", "rate_limit", [413], code="rate_limit_exceeded"),  # Groq: tokens a minute
    Rule("account", "quota", [429], words="insufficient[_ ](quota|balance)|billing_hard_limit"),
    Rule("request", "blocked", [403], words="moderation|flagged|guardrail|content.(filter|policy)"),
    Rule("account", "access", [403], code="permission_error|PERMISSION_DENIED"),
    Rule("request", "rejected", [404], words="previous.response"),
    Rule("unknown", "rejected", [404], words=r"support \w+ input"),  # OpenRouter, as for an image
    Rule(
        "request",  # llama.cpp and Ollama, for output that they can't parse
        "malformed_output",
        [500, None],
        words="(failed to parse|error parsing) (tool call|input at pos)|match the expected.*format",
    ),
    # By status.
    Rule("account", "proxy", [407], any_server=True),
    Rule("outage", "rate_limit", [429, 498], any_server=True),
    Rule("outage", "server", [408, 409, 499, *range(500, 600), None], any_server=True),
    Rule("account", "key", [401]),
    Rule("account", "quota", [402]),
    Rule("account", "address", [*range(300, 400), 404, 405, 410]),  # no redirect is followed
    Rule("request", "too_long", [413]),
    # A bad request says little, so here the words decide.
    Rule("account", "quota", _BAD_REQUEST, words="credit balance|(usage|spend(ing)?) limit"),
    Rule("account", "key", _BAD_REQUEST, words="API key (not valid|expired)|valid API key"),
    Rule("account", "model", _BAD_REQUEST, words="invalid model (id|name)|not a valid model"),
    Rule("request", "too_long", _BAD_REQUEST, words="context (length|window|size)|is too long"),
    Rule("request", "blocked", _BAD_REQUEST, words="content (filter|management|policy)"),
    # A 403 may come from a firewall that dislikes one prompt.
    Rule("unknown", "forbidden", [403]),
    Rule("unknown", "rejected", range(400, 500)),
    # A function may have fetched a page, or posted to its model with no SDK.
    Rule("unknown", "rejected", [*_BAD_REQUEST, 401, 402, 403], any_server=True),
    Rule("request", "rejected", range(400, 500), any_server=True),
)

# By name, so that no HTTP library has to be imported to recognise its errors.
_LOST_CONNECTION = {
    "APIConnectionError",  # openai and its relatives
    "ClientConnectionError",  # aiohttp
    "ClientPayloadError",
    "NetworkError",  # httpx
    "RemoteProtocolError",
    "ConnectTimeout",
    "ProxyError",
    "ChunkedEncodingError",  # requests
    "ConnectionError",  # requests and the standard library
    "IncompleteRead",
    "gaierror",
}
_PROXY_ERRORS = ("ClientHttpProxyError", "ProxyError")
# httpx and requests keep only the text. A timeout or a rate limit passes.
_PROXY_REFUSES = re.compile(r"(^|failed: )(?!408|429)[34]\d\d\b")
# The SDKs' functions that call a user's token provider, and let its exceptions through unmarked.
_SIGNING_IN = ("_refresh_api_key", "_get_azure_ad_token", "_call_provider", "_async_call_provider")


def classify(error: BaseException) -> Fault:
    """The fault behind an exception. One that no provider caused is the request's."""
    chain = list(causes(error))
    for each in chain:
        if fault := _stated_fault(each):
            return fault
    cause = describe(error)
    for each in chain:
        if isinstance(each, ssl.SSLCertVerificationError):
            return Fault("account", "certificate", describe(each))
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    is_signing_in = any(map(_is_from_token_provider, chain))
    if "ReadTimeout" in names and not is_signing_in:
        return Fault("request", "timeout", cause)  # a client's own: a retry would hide a slow model
    if is_signing_in and not names & (_LOST_CONNECTION - {"APIConnectionError"}):
        return Fault("account", "key", f"Its token provider failed. {cause}")
    if names & _LOST_CONNECTION:
        return Fault("outage", "connection", cause)
    if any(map(_is_damaged_body, chain)):
        return Fault("outage", "broken_reply", cause)
    return Fault("request", "error", cause)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The exception and those behind it, as a traceback would show them."""
    pending, seen = [error], set()
    while pending:
        each = pending.pop(0)
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            behind = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
            pending += [behind] if behind else []
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _stated_fault(error: BaseException) -> Fault | None:
    """The fault that this one exception states, whatever is behind it."""
    cause = describe(error)
    if isinstance(error, Unavailable):
        wait_s = seconds_to_wait(error.retry_after)
        if isinstance(error, BrokenReply):
            return Fault("outage", "broken_reply", cause)
        return _outage("server" if wait_s is None else "rate_limit", cause, wait_s)
    if isinstance(error, Fatal):
        return Fault("account", "setup", cause)
    if isinstance(error, TooLong):
        return Fault("request", "too_long", cause)
    if _is_damaged_http(error):
        return Fault("outage", "broken_reply", cause)
    if type(error).__name__ in _PROXY_ERRORS and _PROXY_REFUSES.search(str(error)):
        return Fault("account", "proxy", f"The proxy refuses the connection. {cause}")
    rejection = read_rejection(error)
    if rejection is None:
        return None
    rule = next((rule for rule in RULES if rule.matches(rejection)), None)
    if rule is None:
        return None
    limits = rate_limits_in(rejection.headers)
    if rule.owner == "outage":
        return _outage(rule.kind, cause, rejection.wait_s, limits)
    if rule.kind == "proxy":
        cause = f"The proxy refuses the connection. {cause}"
    return Fault(rule.owner, rule.kind, cause, rate_limits=limits)


def _outage(kind: str, cause: str, wait_s: float | None, limits: RateLimits | None = None) -> Fault:
    if wait_s is not None and wait_s > _LONGEST_WAIT_S:
        cause = f"{cause} It asks for a wait of {wait_s:.0f} s."
        return Fault("account", "quota", cause, wait_s, limits)
    return Fault("outage", kind, cause, wait_s, limits)


def _is_from_token_provider(error: BaseException) -> bool:
    return any(
        frame.f_code.co_name in _SIGNING_IN
        and frame.f_globals.get("__name__", "").startswith(("openai.", "anthropic."))
        for frame, _ in walk_tb(error.__traceback__)
    )


def _is_damaged_body(error: BaseException) -> bool:
    """Not by name alone: a target's own DecodingError is about the model's output."""
    kind = type(error)
    return kind.__name__ == "DecodingError" and kind.__module__.startswith("httpx")


def _is_damaged_http(error: BaseException) -> bool:
    """aiohttp gives the status 400 to a response that it can't parse, though no server sent it."""
    is_parsers = type(error.__cause__).__module__ == "aiohttp.http_exceptions"
    return is_parsers and type(error).__name__ == "ClientResponseError"
