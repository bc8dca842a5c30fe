"""Numbers, names and users' text, written alike in every table, caption, widget and report.

What is unknown is a dash. Rounding never turns "nearly none" into 0, or "nearly all" into 1.
Nothing here escapes for a medium: that is for the template or the chart.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, isfinite, isnan, log10, nan
from numbers import Real
from statistics import median_high
from typing import Any, Literal

from evalframe._core.plain import plain
from evalframe._core.shortening import shorten
from evalframe._core.text import writable

UNKNOWN = "–"

# A "share" is shown in percent. "dollars" is a sum, and "unit_cost" the price of one trial.
Quantity = Literal["number", "share", "seconds", "dollars", "unit_cost"]
# A row of an analysis: `estimate`, and where it has them `ci_low`, `ci_high` and `censored`.
Row = Mapping[Any, Any]

_READER_NAMES = {
    "passed": "Pass rate",
    "latency_s": "Latency",
    "ttft_s": "Time to first token",
    "cost_usd": "Cost per trial",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "cached_tokens": "Cached input tokens",
    "reasoning_tokens": "Reasoning tokens",
    "tokens_per_second": "Tokens per second",
    "max_gap_s": "Longest pause in the stream",
    "n_turns": "Turns",
}
_LONGEST_NAME = 1000  # characters that are looked at, of a name that is shortened
_NOISE = 1e-12  # left by the order in which floats were added up
_MOST_DECIMALS = 12
_MOST_EXTRA_DECIMALS = 4  # that tell an interval's end from a gate's limit
_MOST_PADDING = 2  # decimals that a value may gain so as to line up with others
_HUGE = 1e15  # from here on a float has no digits to spare for the ones
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")  # would turn our own words around


def is_missing(value: object) -> bool:
    """Whether this is None, NaN, or one of pandas' missing values."""
    if isinstance(value, Real):
        return bool(value != value)  # only NaN differs from itself
    # By name, since running a study need not import pandas.
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def quantity_of(column: object) -> Quantity:
    """What the name of a column says that it holds.

    Examples
    --------
    >>> [quantity_of(name) for name in ("latency_s", "cost_usd", "tokens_per_s")]
    ['seconds', 'unit_cost', 'number']
    """
    name = str(column).casefold()
    if name.endswith(("_per_s", "_per_usd")):
        return "number"
    if name.endswith("_s"):
        return "seconds"
    return "unit_cost" if name.endswith("_usd") else "number"


def reader_name(column: object) -> str:
    """What a reader calls one of our columns. Any other keeps its name."""
    return _READER_NAMES.get(str(column).casefold(), line(column))


@dataclass(frozen=True)
class Digits:
    """One way to write several numbers, so that they line up: call it with each.

    Examples
    --------
    >>> Digits(2)(0.917), Digits(2)(0.9979), Digits(1, factor=100, suffix="%")(0.5)
    ('0.92', '>0.99', '50.0%')
    """

    decimals: int
    factor: float = 1  # from the value's own units to those shown
    prefix: str = ""
    suffix: str = ""
    per: str = ""  # such as " per 1,000", which stands once after an estimate and its interval

    def __call__(self, value: Any, *, signed: bool = False) -> str:
        return UNKNOWN if is_missing(value) else self.bare(value, signed=signed) + self.per

    def bare(self, value: Any, *, signed: bool = False, exact_ends: bool = True) -> str:
        """The number without `per`. With `exact_ends`, only 0 and 1 themselves read as such."""
        if is_missing(value):
            return UNKNOWN
        size, bound = abs(value) * self.factor, ""
        if exact_ends and self.hides(value):
            step = 10.0**-self.decimals
            below_one = round(size, self.decimals) > 0
            size = self.factor - step if below_one else step
            bound = ">" if below_one == (value > 0) else "<"
        sign = "−" if value < 0 else "+" if signed else ""
        if not isfinite(size):
            return f"{sign}∞"
        if round(size, self.decimals) == 0:
            sign = ""
        figures = f"{size:,.{self.decimals}f}" if size < _HUGE else f"{size:.3g}"
        return f"{bound}{sign}{self.prefix}{figures}{self.suffix}"

    def hides(self, value: float) -> bool:
        """Whether plain rounding would make this 0, or a whole 1 or 100%, although it is not."""
        if not _NOISE < abs(value) < 1 - _NOISE:
            return False
        rounded = round(abs(value) * self.factor, self.decimals)
        is_fraction = self.suffix in ("", "%") and not self.prefix  # a second or a dollar is no end
        return rounded == 0 or (is_fraction and rounded == self.factor)

    def showing(self, value: float, most: int = _MOST_DECIMALS) -> "Digits":
        """With as many more decimals, up to `most`, as tell this value from 0 and 1."""
        digits = self
        while digits.decimals < most and digits.hides(value):
            digits = replace(digits, decimals=digits.decimals + 1)
        return digits


def _units(quantity: Quantity, size: float) -> Digits:
    """The units that suit a value of this size, with the fewest decimals that they take."""
    if quantity == "share":
        return Digits(0, 100, suffix="%")
    if quantity == "seconds":
        if 0 < size < 0.9995e-3:
            return Digits(0, 1e6, suffix=" µs")
        return Digits(0, 1e3, suffix=" ms") if 0 < size < 0.9995 else Digits(0, suffix=" s")
    if quantity == "unit_cost" and 0 < size < 1e-3:
        trials = 1_000 if size >= 1e-6 else 1_000_000
        return Digits(2, trials, "$", per=f" per {trials:,}")
    return Digits(0) if quantity == "number" else Digits(2, prefix="$")


def _to_significant(units: Digits, size: float, significant: int) -> Digits:
    """`units`, with the decimals that give a value of this size so many significant digits."""
    if not 0 < size < _HUGE:
        return units
    rounded = float(f"{size * units.factor:.{significant}g}")  # 9.996 has the digits of 10.0
    decimals = significant - 1 - floor(log10(rounded))
    return replace(units, decimals=min(max(decimals, units.decimals), _MOST_DECIMALS))


def _alone(value: Any, quantity: Quantity, significant: int) -> str:
    """A value that has no interval, without trailing zeros that its units don't call for."""
    if is_missing(value):
        return UNKNOWN
    units = _units(quantity, abs(value))
    digits = _to_significant(units, abs(value), significant)
    shown = round(value * units.factor, digits.decimals)
    while digits.decimals > units.decimals and round(shown, digits.decimals - 1) == shown != 0:
        digits = replace(digits, decimals=digits.decimals - 1)
    return digits(value)


def number(value: Any, *, signed: bool = False) -> str:
    """Three significant digits, or more for a large number or one that is nearly 1.

    Examples
    --------
    >>> [number(x) for x in (0.5, 0.9996, 12.345, 1234.5, -0.000009, float("nan"))]
    ['0.500', '0.9996', '12.3', '1,234', '−0.0000090', '–']
    """
    if is_missing(value):
        return UNKNOWN
    size = abs(value)
    if 0 < size < 1e-9:
        return f"{value:{'+' if signed else ''}.2g}".replace("-", "−")
    if size >= 1:
        return _to_significant(Digits(0), size, 3)(value, signed=signed)
    return _to_significant(Digits(3), size, 2).showing(value)(value, signed=signed)


def percent(share: Any, decimals: int = 1) -> str:
    """Only none and all are 0% and 100%: what is close to them gets more decimals.

    Examples
    --------
    >>> [percent(x) for x in (0, 0.25, 2499 / 2500, 1)], percent(0.254, decimals=0)
    (['0%', '25.0%', '99.96%', '100%'], '25%')
    """
    if is_missing(share):
        return UNKNOWN
    is_end = min(abs(share), abs(abs(share) - 1)) <= _NOISE
    return Digits(0 if is_end else decimals, 100, suffix="%").showing(share)(share)


def seconds(value: Any) -> str:
    """A duration, in the unit that suits it.

    Examples
    --------
    >>> [seconds(x) for x in (9e-06, 0.0123, 2.5, 1234.5)]
    ['9 µs', '12.3 ms', '2.5 s', '1,234 s']
    """
    return _alone(value, "seconds", 3)


def dollars(value: Any) -> str:
    """A sum of US dollars: to the cent, or to two significant digits if that is finer.

    Examples
    --------
    >>> [dollars(x) for x in (0, 0.0042, 2.74, 1234.5)]
    ['$0.00', '$0.0042', '$2.74', '$1,234.50']
    """
    return _alone(value, "dollars", 2)


def unit_cost(value: Any) -> str:
    """The dollars that one trial costs. Under a tenth of a cent, it is the price of many.

    Examples
    --------
    >>> unit_cost(0.012), unit_cost(2.5e-05)
    ('$0.012', '$0.025 per 1,000')
    """
    return _alone(value, "unit_cost", 2)


def amount(value: Any, quantity: Quantity) -> str:
    """A value with no interval, as its quantity is written."""
    writers: dict[Quantity, Callable[[Any], str]] = {
        "number": number,
        "share": percent,
        "seconds": seconds,
        "dollars": dollars,
        "unit_cost": unit_cost,
    }
    return writers[quantity](value)


def round_numbers(values: Iterable[float]) -> list[str]:
    """Numbers that were chosen, such as an axis's ticks: with the fewest decimals that all need.

    Examples
    --------
    >>> round_numbers([0, 0.25, 0.5]), round_numbers([-20000, 0.1 + 0.2 - 0.3])
    (['0.00', '0.25', '0.50'], ['−20,000', '0'])
    """
    every = [float(value) for value in values]
    noise = _NOISE * max(map(abs, every), default=0)
    for decimals in range(_MOST_DECIMALS + 1):
        if all(abs(round(value, decimals) - value) <= noise for value in every):
            return [Digits(decimals).bare(value, exact_ends=False) for value in every]
    return [number(value) for value in every]


def minute(moment: Any) -> str:
    """A date and a time, such as "2026-03-01 14:05"."""
    return UNKNOWN if is_missing(moment) else f"{moment:%Y-%m-%d %H:%M}"


def p_value(value: Any) -> str:
    """Three decimals, or "<0.001"."""
    if is_missing(value):
        return UNKNOWN
    return "<0.001" if value < 0.001 else Digits(3)(value)


def level(confidence_level: float) -> str:
    """Such as "95%" or "99.9%"."""
    return f"{100 * confidence_level:.10g}%"


def digits_for(rows: Iterable[Row], quantity: Quantity = "number") -> Digits:
    """One way to write these estimates and their limits, with the digits that they support.

    The last digit is a tenth of the narrowest interval's width, or less. There are more only where
    an estimate would read as 0 or 1, or a limit as 0, although the interval leaves that value out.
    """
    known = [_limits(row) for row in rows if not is_missing(row["estimate"])]
    units = _units(quantity, max(map(_size, known), default=0))
    found = [_supported(units, *each) for each in known]
    return max(found, key=lambda digits: digits.decimals, default=units)


def column_digits(rows: Iterable[Row], quantity: Quantity = "number") -> list[Digits]:
    """How to write each row of a table's column: alike, with the digits that most rows support.

    There are more where a row's limits could not be told apart. Rows that lie many powers of ten
    apart, such as 9 µs and 2 s, each keep their own unit and digits.

    Examples
    --------
    >>> rows = [{"estimate": 0.815, "ci_low": 0.803, "ci_high": 0.828}, {"estimate": 2.354}]
    >>> [estimate(row, digits) for row, digits in zip(rows, column_digits(rows, "seconds"))]
    ['0.815 s [0.803 s, 0.828 s]', '2.354 s']
    """
    every = list(rows)
    known = [_limits(row) for row in every if not is_missing(row["estimate"])]
    known = [each for each in known if _size(each)]  # a plain 0 has no say
    sizes = list(map(_size, known))
    if not known:
        return [_units(quantity, 0)] * len(every)
    # The price of 1,000 trials reads well even where it is large, and that of one does not.
    units = _units(quantity, min(sizes) if quantity == "unit_cost" else max(sizes))
    supported = [_supported(units, *each).decimals for each in known]
    needed = [_supported(units, *each, spare=0).decimals for each in known]
    decimals = max(median_high(supported), *needed)
    if quantity != "number" and not any(_has_width(*each) for each in known):
        scaled = [each * units.factor for limits in known for each in limits if isfinite(each)]
        while decimals > units.decimals and all(_is_round(each, decimals - 1) for each in scaled):
            decimals -= 1  # 9 µs, and not 9.00 µs
    are_fractions = quantity in ("number", "share") and max(sizes) <= 1
    is_lopsided = decimals > min(supported) + _MOST_PADDING or bool(units.per and max(sizes) >= 1)
    if is_lopsided and not are_fractions:
        return [digits_for([row], quantity) for row in every]
    return [replace(units, decimals=decimals)] * len(every)


def apart_from_limits(
    rows: Sequence[Row], digits: list[Digits], limits: Sequence[Iterable[float]]
) -> list[Digits]:
    """With more decimals, if an end of an interval would read as one of its gate's `limits`.

    Or ``[0.90, 0.97]`` could stand beside a verdict that 0.9 has not been reached.
    """
    pairs = [
        (at, end, limit)
        for at, row in enumerate(rows)
        for limit in limits[at]
        for end in (row["ci_low"], row["ci_high"])
        if end != limit
    ]
    for _ in range(_MOST_EXTRA_DECIMALS):
        if all(digits[at].bare(end) != digits[at].bare(limit) for at, end, limit in pairs):
            break
        digits = [replace(each, decimals=each.decimals + 1) for each in digits]
    return digits


def _is_round(value: float, decimals: int) -> bool:
    return abs(round(value, decimals) - value) <= _NOISE * abs(value)


def table_cell(row: Row, digits: Digits, *, signed: bool = False) -> str:
    """An `estimate`, without limits that only repeat it."""
    value, low, high = _limits(row)
    is_point = isfinite(high - low) and not _has_width(value, low, high)
    return estimate(row, digits, signed=signed, limits=not is_point)


def amounts(values: Iterable[Any], quantity: Quantity = "number") -> list[str]:
    """A column of values that have no interval, with even digits.

    Examples
    --------
    >>> amounts([0.5, 1, 0, None]), amounts([0.9996, 1]), amounts([0.25, 1.5], "seconds")
    (['0.500', '1.000', '0.000', '–'], ['0.9996', '1.0000'], ['0.25 s', '1.50 s'])
    """
    every = list(values)
    known = [value for value in every if not is_missing(value)]
    largest = max(map(abs, known), default=0)
    if quantity == "number" and largest <= 1:
        digits = _to_significant(Digits(3), largest, 2)
        most = digits.decimals + 3
        for value in known:
            digits = digits.showing(value, most)
        return [digits(value) for value in every]
    found = column_digits([{"estimate": value} for value in every], quantity)
    if len(set(known)) == 1 or len(set(found)) > 1:
        return [amount(value, quantity) for value in every]
    return [digits(value) for digits, value in zip(found, every, strict=True)]


def _size(limits: tuple[float, float, float]) -> float:
    """What a unit must suit. A difference of 20 µs may have limits of several seconds."""
    return max((abs(each) for each in limits if isfinite(each)), default=0)


def _limits(row: Row) -> tuple[float, float, float]:
    cells = (row.get(name, nan) for name in ("estimate", "ci_low", "ci_high"))
    value, low, high = (nan if is_missing(cell) else float(cell) for cell in cells)
    return value, low, high


def _has_width(value: float, low: float, high: float) -> bool:
    return isfinite(high - low) and high - low > _NOISE * abs(value)


def _supported(units: Digits, value: float, low: float, high: float, spare: int = 1) -> Digits:
    """`spare` counts the digits after the first in which the limits differ."""
    if not _has_width(value, low, high):
        digits = _to_significant(units, abs(value), 2 + spare).showing(value)
        for limit in filter(isfinite, (low, high)):  # all that an open interval says
            digits = digits.showing(limit, digits.decimals + 1)
        return digits
    if units == Digits(0) and max(abs(low), abs(high)) <= 1:
        units = Digits(2)  # or a limit of −0.01 would read as ">−0.1"
    digits = _to_significant(units, high - low, 1 + spare)
    if not _straddles_an_end(value, low, high):
        digits = digits.showing(value)
    # Whether a difference is shown to exist hangs on the limit that is nearer to 0.
    nearest = min(low, high, key=abs)
    if abs(nearest) < 0.5:
        digits = digits.showing(nearest, digits.decimals + 1)
    return digits


def _straddles_an_end(value: float, low: float, high: float) -> bool:
    """Whether the interval passes the nearer of 0 and 1, which is then no end of the scale."""
    return low < 0 < high if abs(value) < 0.5 else high > 1 or low < -1


def interval(row: Row, digits: Digits | Quantity = "number") -> str:
    """A row's limits, such as "[0.71, 0.90]", or nothing if it has none."""
    if isinstance(digits, str):
        digits = digits_for([row], digits)
    _, low, high = _limits(row)
    if isnan(low) and isnan(high):
        return ""
    return f"[{digits.bare(low)}, {digits.bare(high)}]"


def estimate(
    row: Row, digits: Digits | Quantity = "number", *, signed: bool = False, limits: bool = True
) -> str:
    """A row's estimate with its interval, all to the same digits.

    Parameters
    ----------
    digits
        What the value is, or for a column that should line up, `digits_for` all its rows.
    signed
        Mark a positive difference with a plus.
    limits
        False leaves the interval out, but still rounds to what it supports.

    Examples
    --------
    >>> estimate({"estimate": 0.9167, "ci_low": 0.6152, "ci_high": 0.997892})
    '0.92 [0.62, >0.99]'
    >>> estimate({"estimate": 0.9996, "ci_low": 0.99777, "ci_high": 0.99999}, "share")
    '99.96% [99.78%, >99.99%]'
    >>> estimate({"estimate": 0.25, "ci_low": 0.2, "ci_high": 1e999, "censored": True}, "seconds")
    '≥ 250 ms [200 ms, ∞]'
    """
    value, low, high = _limits(row)
    if isnan(value):
        return UNKNOWN
    if isinstance(digits, str):
        digits = digits_for([row], digits)
    text = digits.bare(value, signed=signed, exact_ends=not _straddles_an_end(value, low, high))
    if not is_missing(censored := row.get("censored")) and censored:
        text = f"≥ {text}"
    if limits and (ends := interval(row, digits)):
        text = f"{text} {ends}"
    return text + digits.per


def count(value: Any) -> str:
    """A whole number, such as "1,200"."""
    return UNKNOWN if is_missing(value) else f"{value:,.0f}"


def counted(n: Any, one: str, many: str | None = None) -> str:
    """A count with the words that agree with it.

    Examples
    --------
    >>> counted(1200, "trial"), counted(1, "gate fails", "gates fail")
    ('1,200 trials', '1 gate fails')
    """
    return f"{n:,.0f} {one if n == 1 else many or one + 's'}"


def out_of(n: Any, total: Any, noun: str) -> str:
    """Such as "2 of 3 trials", or "1 of 1 trial"."""
    return f"{count(n)} of {counted(total, noun)}"


def counted_range(counts: Iterable[Any], noun: str) -> str:
    """The least and the most of several counts, such as "18–20 trials"."""
    found = list(counts)
    low, high = min(found), max(found)
    return counted(high, noun) if low == high else f"{count(low)}–{count(high)} {noun}s"


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def line(value: Any, limit: int = 120) -> str:
    """Any value on one line. A long one loses its middle, since names often differ at the end.

    Examples
    --------
    >>> line("meta-llama/Meta-Llama-3.1-70B-Instruct", 30), line({"a": "b"})
    ('meta-llama/Met … -70B-Instruct', '{"a": "b"}')
    """
    if is_missing(value):
        return UNKNOWN
    nested = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    text = as_text(value) if nested else str(value)
    if len(text) > 8 * limit:  # spares a long reply most of the cleaning
        text = f"{text[: 4 * limit]} … {text[-4 * limit :]}"
    text = flat(text)
    if len(text) <= limit:
        return text
    tail = max(limit - 3, 2) // 2
    return f"{text[: max(limit - 3 - tail, 1)]} … {text[-tail:]}"


def short_names(
    names: Iterable[Any], limit: float = 60, size: Callable[[str], float] = len
) -> list[str]:
    """Names that stand side by side, each on one line. A long one keeps what sets it apart.

    `size` measures a name against `limit`, where that is not a number of characters.

    Examples
    --------
    >>> short_names(["azure/eu/gpt-4o-2024-05-13/chat", "azure/eu/gpt-4o-2024-08-06/chat"], 20)
    ['…4o-2024-05-13/chat', '…4o-2024-08-06/chat']
    """
    return shorten([line(name, _LONGEST_NAME) for name in names], limit, size)


def excerpt(text: object, limit: int = 240) -> str:
    """The start of a text, on one line."""
    whole = str(text)
    start = flat(whole[: 4 * limit])
    if len(start) <= limit and not whole[4 * limit :].strip():
        return start
    return f"{start[: limit - 3]}..."


def flat(value: object) -> str:
    """A whole text on one line, with its control characters spelt out or replaced."""
    return _REORDERING.sub("\ufffd", writable(" ".join(str(value).split())))


def listing(names: Iterable[Any], most: int = 4) -> str:
    """Up to `most` names, of which the last may stand for the rest.

    Examples
    --------
    >>> listing("abc"), listing(range(40))
    ('a, b and c', '0, 1, 2 and 37 more')
    """
    every = list(names)
    shown = short_names(every[:most])
    if len(every) > most:
        shown[-1] = f"{len(every) - most + 1:,} more"
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
