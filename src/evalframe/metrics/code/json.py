"""Finding and comparing JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from evalframe._core import Metric, Score
from evalframe._core.formatting import counted
from evalframe._core.plain import plain
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.matching import matched_pairs, quoted, same_scalar

_FENCED = re.compile(r"```[a-z]*+(.*?)```", re.DOTALL | re.IGNORECASE)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{}]')
_OPENING = re.compile(r"[\[{]")
NOT_JSON = object()  # None won't do, since `null` is JSON
_ABSENT = object()


@factory
def json_match(
    *,
    ignore_extra: bool = False,
    ignore_order: bool = False,
    partial: bool = False,
    name: str = "json_match",
    threshold: float = 1.0,
) -> Metric:
    """1 if the reply's JSON equals `expected`, which is a value or JSON text.

    The JSON may stand in a code fence or in prose; of several, the last counts. Key order
    and spacing don't matter, 1 equals 1.0, and ``true``, 1 and ``"1"`` all differ.

    Parameters
    ----------
    ignore_extra
        Allow keys that `expected` lacks, at any depth.
    ignore_order
        Let the items of arrays come in any order.
    partial
        Give the share of fields that are right, and name the wrong ones. A field is a value at
        any depth that holds no others. A key or an item that is not expected is one wrong field.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response` and `expected`. Its reason names the first difference, or with
        `partial` the first ten.

    See Also
    --------
    tool_arguments : Compare the arguments of tool calls.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.json_match()('Here it is: {"ok": 1}', {"ok": True})
    Score(value=False, reason='$.ok: expected True, got 1')
    >>> ef.metrics.json_match(partial=True)('{"a": 1, "b": 3}', {"a": 1, "b": 2})
    Score(value=0.5, reason='1 of 2 fields are right; $.b: expected 2, got 3')
    """

    def score(response: str, expected: Any) -> Score | None:
        wanted = parsed(expected) if isinstance(expected, str) else plain(expected)
        if wanted is NOT_JSON and expected.lstrip().startswith(("{", "[")):
            raise ValueError(f"`expected` is not valid JSON: {quoted(expected)}.")
        if wanted is NOT_JSON or expected is None:
            return None
        got = _json_in(response, type(wanted))
        if got is NOT_JSON:
            return Score(False, "the reply holds no valid JSON")
        if partial:
            return _share(list(_fields(got, wanted, "$", ignore_extra, ignore_order)))
        found = differences(got, wanted, ignore_extra=ignore_extra, ignore_order=ignore_order)
        first = next(found, None)
        return Score(first is None, first or "the JSON is as expected")

    identity = ["json_match", 1, ignore_extra, ignore_order]
    if partial:
        return builtin(score, name, threshold, [*identity, "partial"], "graded")
    return builtin(score, name, threshold, identity)


def _share(fields: list[str | None]) -> Score:
    wrong = [fault for fault in fields if fault]
    right = len(fields) - len(wrong)
    more = [f"and {len(wrong) - 10} more"] if len(wrong) > 10 else []
    reason = "; ".join([f"{right} of {len(fields)} fields are right", *wrong[:10], *more])
    return Score(right / len(fields), reason)


def _fields(
    got: Any, wanted: Any, path: str, ignore_extra: bool, ignore_order: bool
) -> Iterator[str | None]:
    """For each field, what is wrong with it, or None. `got` is `_ABSENT` where there is none."""
    options = ignore_extra, ignore_order
    if isinstance(wanted, dict) and wanted:
        given = got if isinstance(got, dict) else {}
        for key, value in wanted.items():
            yield from _fields(given.get(key, _ABSENT), value, f"{path}.{key}", *options)
        if not ignore_extra:
            yield from (f"{path}.{key}: not expected" for key in given if key not in wanted)
    elif isinstance(wanted, list) and wanted:
        items = got if isinstance(got, list) else []
        if ignore_order:
            items = _aligned(items, wanted, ignore_extra)
        for at, value in enumerate(wanted):
            item = items[at] if at < len(items) else _ABSENT
            yield from _fields(item, value, f"{path}[{at}]", *options)
        yield from (f"{path}: {quoted(item)} is not expected" for item in items[len(wanted) :])
    elif got is _ABSENT:
        yield f"{path}: missing"
    elif any(differences(got, wanted, ignore_extra=ignore_extra)):
        yield f"{path}: expected {quoted(wanted)}, got {quoted(got)}"
    else:
        yield None


def _aligned(items: list[Any], wanted: list[Any], ignore_extra: bool) -> list[Any]:
    """The items in the order that gets the most fields right, with those left over at the end."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    if not items:
        return items

    def merit(item: Any, value: Any) -> float:
        fields = list(_fields(item, value, "$", ignore_extra, ignore_order=True))
        right = fields.count(None)
        return right + right / len(fields) / (len(wanted) + 1)  # of equals, the one with no extras

    merits = [[merit(item, value) for item in items] for value in wanted]
    rows, columns = linear_sum_assignment(merits, maximize=True)
    pairs = dict(zip(rows.tolist(), columns.tolist(), strict=True))
    used = set(pairs.values())
    aligned = [items[pairs[at]] if at in pairs else _ABSENT for at in range(len(wanted))]
    return aligned + [item for at, item in enumerate(items) if at not in used]


def parsed(text: str) -> Any:
    """The value that all of `text` spells, or `NOT_JSON`."""
    try:
        return json.loads(text, parse_constant=int)  # `int` refuses NaN and Infinity
    except (ValueError, RecursionError):
        return NOT_JSON


def _json_in(text: str, kind: type) -> Any:
    if (whole := parsed(text)) is not NOT_JSON:
        return whole
    found = _valid(_FENCED.findall(text)) or _valid(_bracketed(text))
    if not found:
        return NOT_JSON
    # A citation such as [1] after an object is not the answer.
    alike = [value for value in found if isinstance(value, kind)]
    return alike[-1] if alike else found[-1]


def _valid(texts: Iterable[str]) -> list[Any]:
    return [value for value in map(parsed, texts) if value is not NOT_JSON]


def _bracketed(text: str) -> Iterator[str]:
    """The outermost stretches in brackets, so that a piece of broken JSON never counts."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            if token[0] in ("[", "{"):
                depth += 1
            elif token[0] in ("]", "}"):
                depth -= 1
            if depth == 0:
                end = token.end()
                yield text[opening.start() : end]
                break


def differences(
    got: Any, wanted: Any, *, ignore_extra: bool = False, ignore_order: bool = False
) -> Iterator[str]:
    """Each way in which two JSON values differ, with its path. It reads only as far as asked."""

    def walk(got: Any, wanted: Any, path: str) -> Iterator[str]:
        if isinstance(wanted, dict) and isinstance(got, dict):
            for key in wanted:
                if key not in got:
                    yield f"{path}: the key {quoted(key)} is missing"
            for key in got:
                if key not in wanted and not ignore_extra:
                    yield f"{path}: the key {quoted(key)} is not expected"
            for key in wanted:
                if key in got:
                    yield from walk(got[key], wanted[key], f"{path}.{key}")
        elif isinstance(wanted, list) and isinstance(got, list):
            if len(got) != len(wanted):
                yield f"{path}: expected {counted(len(wanted), 'item')}, got {len(got)}"
            elif ignore_order:
                pairs = matched_pairs(wanted, got, lambda w, g: not any(walk(g, w, path)))
                for at, item in enumerate(wanted):
                    if at not in pairs:
                        yield f"{path}: the item {quoted(item)} is missing"
            else:
                for at, item in enumerate(wanted):
                    yield from walk(got[at], item, f"{path}[{at}]")
        elif not same_scalar(got, wanted):
            yield f"{path}: expected {quoted(wanted)}, got {quoted(got)}"

    return walk(got, wanted, "$")
