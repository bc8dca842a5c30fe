"""What a model call costs: the user's price, else the provider's own charge, else a list price."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from numbers import Real
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple

from evalframe._core import Span, Target, Trial, near_matches
from evalframe._core.trial import total_of
from evalframe._targets.providers import is_private, provider_at

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


_RATES = ("input", "output", "cached_input", "cache_write")
_STANDARD_TIERS = (None, "default", "standard", "auto", "on_demand")
_FEE_UNITS = {"web_search": "web_searches", "file_search": "storage_searches"}  # in the price list
_SEARCH_MODEL = re.compile(r"gpt-.*-search-(preview|api)")  # searches the web once in each call
_DATED_NAME = re.compile(r"-20\d\d-?\d\d-?\d\d$")


class _Tokens(NamedTuple):
    """`cached` and `cache_write` are parts of `input`, and `long_cache_write` of `cache_write`."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    long_cache_write: int = 0


class _ListPrice:
    """A model's entry in the price list."""

    def __init__(self, provider: "Provider", info: "ModelInfo") -> None:
        self.provider, self.info = provider, info
        self.cost = lru_cache(maxsize=4096)(self._cost)

    def _cost(self, tokens: _Tokens, tier: str | None, minute: int) -> float | None:
        """Some prices change with the hour. A tier that the list lacks has no known price."""
        from genai_prices import Usage

        context = None
        if tier not in _STANDARD_TIERS:
            variants = self.info.price_variants or ()
            wanted = ({"service_tier": tier}, {"speed": tier})
            context = next((each.when for each in variants if each.when in wanted), None)
            # The list applies a variant only at the model's own provider.
            if context is None or not any(each is self.info for each in self.provider.models):
                return None
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cached,
            cache_write_tokens=tokens.cache_write,
            cache_write_5m_tokens=tokens.cache_write - tokens.long_cache_write,
            cache_write_1h_tokens=tokens.long_cache_write,
        )
        price = self.info.calc_price(
            usage,
            self.provider,
            genai_request_timestamp=datetime.fromtimestamp(minute * 60, UTC),
            price_context=context,
        )
        return float(price.total_price)

    def fees(self, calls: Mapping[str, int]) -> float | None:
        """For these calls of hosted tools. Unknown if the list has no fee for one of them."""
        from genai_prices import Usage

        fees = []
        for tool, n_calls in calls.items():
            if tool not in _FEE_UNITS:
                return None
            usage = Usage(**{_FEE_UNITS[tool]: n_calls})
            fees.append(float(self.info.calc_price(usage, self.provider).total_price))
        return sum(fees) if all(fees) else None

    def record(self) -> dict[str, Any]:
        """The plain prices per million tokens, and their source."""
        minute = int(time() // 60)
        return {
            "input": round((self.cost(_Tokens(1000, 0), None, minute) or 0) * 1000, 9),
            "output": round((self.cost(_Tokens(0, 1000), None, minute) or 0) * 1000, 9),
            "source": f"genai-prices: {self.provider.id}, {self.info.id}",
        }

    def was_relayed(self, span: Span, asked: str | None) -> bool:
        """Whether a reply from a private address shows that it came from the model's maker.

        A server of the user's own answers to any name, and charges nothing. A gateway passes on
        the service tier or the dated name that OpenAI and Anthropic put in their replies.
        """
        if self.provider.id not in ("openai", "anthropic") or "oss" in self.info.id:
            return False
        is_resolved = span.name != asked and _DATED_NAME.search(span.name or "")
        return bool(span.service_tier or is_resolved)


class Prices:
    """From tokens to dollars. An unknown price stays missing."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError(f'`prices` must look like {{"model": (0.15, 0.60)}}, got {given!r}.')
        self.given = {str(name): _rates(name, price) for name, price in (given or {}).items()}
        self.used: dict[str, dict[str, Any]] = {}  # by model, for the run's record
        self._listed = lru_cache(maxsize=None)(_look_up)
        self._is_private = lru_cache(maxsize=None)(is_private)

    def may_price(self, name: str, target: Target) -> bool:
        """Whether calls by this target, which has this name in the tables, can have a cost."""
        if self._given_for(name, target.model):
            return True
        if not (target.listed and target.model):
            return False
        url = target.base_url
        if listed := self._listed(target.model, url):
            listed.record()  # so that nothing is loaded while calls are timed
            if not (url and self._is_private(url)):
                return True
            return listed.was_relayed(Span("model", None, service_tier="default"), None)
        provider = provider_at(url or "")
        return provider is not None and provider.states_charges

    def apply(self, trial: Trial, target: Target) -> None:
        """Price a trial's model calls, and total them. Only a whole trial has a total."""
        calls = [span for span in trial.spans if span.kind == "model"]
        for span in calls:
            if (tokens := _tokens_of(span)) is None:
                continue
            if rates := self._given_for(trial.model, span.name, target.model):
                span.cost_usd = _cost_at(rates, tokens)
                # The user's rates are for tokens, so the fees that are listed come on top.
                if (tools := _billed_tools(span)) and (found := self._entry(span, target)):
                    span.cost_usd += found[1].fees(tools) or 0
            elif span.cost_usd is None and target.listed:
                span.cost_usd = self._list_cost(span, tokens, target, trial.started_at)
        for at, span in enumerate(trial.spans if calls else ()):
            if span.kind == "step":
                _total(span, [each for each in trial.spans_under(at) if each.kind == "model"])
        if trial.status == "ok" and calls:
            _total(trial, calls)

    def _given_for(self, *names: str | None) -> dict[str, float] | None:
        for name in names:
            if name in self.given:
                self.used[name] = {**self.given[name], "source": "user"}
                return self.given[name]
        return None

    def _list_cost(
        self, span: Span, tokens: _Tokens, target: Target, started_at: float | None
    ) -> float | None:
        if (found := self._entry(span, target)) is None:
            return None
        model, listed = found
        if model not in self.used:
            self.used[model] = listed.record()
        minute = int(((started_at or time()) + (span.start_s or 0)) // 60)
        cost = listed.cost(tokens, span.service_tier, minute)
        if cost is None or not (tools := _billed_tools(span)):
            return cost
        fees = listed.fees(tools)
        return None if fees is None else cost + fees

    def _entry(self, span: Span, target: Target) -> tuple[str, _ListPrice] | None:
        """The name by which the price list knows this call's model, and its entry."""
        url = target.base_url or span.origin
        private = bool(url and self._is_private(url))
        for model in (span.name,) if private else (span.name, target.model):
            if model and (listed := self._listed(model, url)):
                is_own_server = private and not listed.was_relayed(span, target.model)
                return None if is_own_server else (model, listed)
        return None


def _look_up(model: str, base_url: str | None) -> _ListPrice | None:
    """At the provider of that address if the list knows one, and else at the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot, provider = get_snapshot(), None
    if base_url:
        with suppress(LookupError):
            provider = snapshot.find_provider(None, None, base_url)
    for name in (model, model.removeprefix("models/")):  # as Gemini lists its models
        with suppress(LookupError):
            return _ListPrice(*snapshot.find_provider_model(name, provider, None, None))
    return None


def _tokens_of(span: Span) -> _Tokens | None:
    if span.input_tokens is None or span.output_tokens is None:
        return None
    cached = min(span.cached_tokens or 0, span.input_tokens)
    written = min(span.cache_write_tokens or 0, span.input_tokens - cached)
    for_long = min(span.long_cache_write_tokens or 0, written)
    return _Tokens(span.input_tokens, span.output_tokens, cached, written, for_long)


def _billed_tools(span: Span) -> Mapping[str, int] | None:
    if span.billed_tools is None and _SEARCH_MODEL.search(span.name or ""):
        return {"web_search": 1}
    return span.billed_tools


def _cost_at(rates: Mapping[str, float], tokens: _Tokens) -> float:
    plain = tokens.input - tokens.cached - tokens.cache_write
    per_million = (
        plain * rates["input"]
        + tokens.cached * rates.get("cached_input", rates["input"])
        + tokens.cache_write * rates.get("cache_write", rates["input"])
        + tokens.output * rates["output"]
    )
    return per_million / 1e6


def _total(whole: Span | Trial, calls: list[Span]) -> None:
    whole.input_tokens = total_of([span.input_tokens for span in calls])
    whole.output_tokens = total_of([span.output_tokens for span in calls])
    whole.cached_tokens = total_of([span.cached_tokens for span in calls])
    whole.reasoning_tokens = total_of([span.reasoning_tokens for span in calls])
    whole.cost_usd = total_of([span.cost_usd for span in calls])


def _rates(name: object, price: Any) -> dict[str, float]:
    rates = price
    if isinstance(price, tuple | list) and len(price) == 2:
        rates = {"input": price[0], "output": price[1]}
    if isinstance(rates, Mapping):
        for key in rates:
            if key not in _RATES:
                hint = near_matches(key, _RATES)
                raise ValueError(f"The price of {name!r} has the unknown key {key!r}. {hint}")
        if {"input", "output"} <= rates.keys() and all(map(_is_rate, rates.values())):
            return {key: float(rates[key]) for key in _RATES if key in rates}
    raise ValueError(
        f"The price of {name!r} must be (input, output) in US dollars per million tokens, or a "
        f"mapping of those two and, if they differ, cached_input and cache_write, got {price!r}."
    )


def _is_rate(rate: object) -> bool:
    return isinstance(rate, Real) and 0 <= float(rate) < math.inf
