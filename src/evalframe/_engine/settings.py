"""A run's options, checked before anything is called."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from evalframe._records import Event

MAX_TRIALS = 20_000_000
MAX_CONCURRENCY = 10_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    repetitions: int = 1
    concurrency: int = 8
    timeout: float | None = 120
    retries: int = 4
    requests_per_minute: float | None = None
    max_cost_usd: float | None = None
    seed: int | None = None
    on_change: str = "raise"
    on_event: Callable[[Event], Any] | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        self._whole("repetitions", 1, MAX_TRIALS)
        self._whole("concurrency", 1, MAX_CONCURRENCY)
        self._whole("retries", 0, 1000)
        if self.seed is not None:
            self._whole("seed", -(2**128), 2**128)
        for name in ("timeout", "requests_per_minute", "max_cost_usd"):
            value = getattr(self, name)
            if value is not None:
                if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
                    raise ValueError(f"`{name}` must be a number above 0, or None, got {value!r}.")
                object.__setattr__(self, name, float(value) if math.isfinite(value) else None)
        if self.on_change not in ("raise", "rerun", "keep"):
            raise ValueError(
                f'`on_change` must be "raise", "rerun" or "keep", got {self.on_change!r}.'
            )
        if self.on_event is not None and not callable(self.on_event):
            raise TypeError(f"`on_event` must be a function of one event, got {self.on_event!r}.")

    def _whole(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        if (
            isinstance(value, bool)
            or not isinstance(value, Integral)
            or not low <= int(value) <= high
        ):
            bounds = "" if name == "seed" else f" from {low} to {high:,}"
            raise ValueError(f"`{name}` must be a whole number{bounds}, got {value!r}.")
        object.__setattr__(self, name, int(value))
