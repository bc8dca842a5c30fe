"""Comparing mathematical expressions, by math-verify in a process of its own."""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from evalframe._core import Metric, Score, Verdict
from evalframe._core.cells import cell_text
from evalframe._core.errors import require_extra
from evalframe.metrics._define import builtin, factory
from evalframe.metrics.code.equations import score_answer
from evalframe.metrics.code.expressions import (
    FUNCTIONS,
    RELATION,
    bare,
    number_of,
    read_expression,
    stated_expression,
)
from evalframe.metrics.code.marks import WINDOW, Reading, marks, own_part, scored
from evalframe.metrics.code.matching import accepted_answers, non_negative, quoted
from evalframe.metrics.code.numbers import as_number

_PAIR = re.compile(r"-?[1-9]\d?,[1-9]\d?")
_TIME = re.compile(r"[012]?\d:[0-5]\d")
_UNIT = re.compile(r"[\d{][ ~]*([kcm]?m|[km]?g|m?s|ft|in|[ap]\.?m\.?)[ }$]*$", re.IGNORECASE)
_BASE = re.compile(r"-?[\d.]+_\{?(\d+)\}?")
_WORDS = re.compile(rf"(?!(?:{FUNCTIONS})$)(?:[^\W\d_]{{3,}}|[Nn]o)(?: [^\W\d_]+)*")


@factory
def math_match(*, timeout: float = 5.0, name: str = "math_match", threshold: float = 1.0) -> Metric:
    r"""1 if the reply's answer equals `expected` as mathematics. It needs the `math` extra.

    Both may be LaTeX or plain, as in ``2*sqrt(3)``: numbers, expressions, equations, tuples,
    sets, intervals and matrices. The answer is found as `numeric_match` finds it, and compared
    by math-verify. A decimal is exact, so 0.5 is 1/2, but 0.333333 is not 1/3. Units are dropped,
    unless both sides state one and they differ, as cm and m do.

    Parameters
    ----------
    timeout
        Seconds for one comparison. Its process is then ended, and the score is missing.
    name, threshold
        The metric's column, and the lowest score that passes.

    Returns
    -------
    Metric
        It reads `response`, `query` and `expected`, which may be a list of accepted answers, or a
        worked solution that marks its answer. What it read is in the column ``math_match.answer``.

    See Also
    --------
    numeric_match : For numbers alone, with a tolerance.

    Examples
    --------
    >>> import evalframe as ef
    >>> ef.metrics.math_match()(r"So it is $\boxed{\frac{2}{4}}$.", "0.5").value
    True
    """
    require_extra("math", "ef.metrics.math_match", "math_verify")
    if non_negative("timeout", timeout) == 0:
        raise ValueError("`timeout` must be a number of seconds above 0, got 0.")

    def score(response: str, expected: object, query: str | None = None) -> Score | Verdict | None:
        as_written = [_expected(each) for each in accepted_answers(expected)]
        wanted = [bare(each) for each in as_written]
        if not wanted:
            return None
        aim = " or ".join(wanted[:5])
        in_words = all(_WORDS.fullmatch(each) for each in wanted)
        reading = _read_words(response) if in_words else read_expression(response)
        if reading is None or len(reading.text) > WINDOW:
            return Score(False, f"no answer: expected {aim}, but the reply gives no expression")
        if any(RELATION.search(each) for each in wanted):  # an equation is what was asked for
            return compare(as_written, aim, reading)
        return score_answer(reading, query, partial(compare, as_written, aim), aim)

    def compare(as_written: list[str], aim: str, reading: Reading) -> Score:
        outcomes = [_compared(reading.text, bare(each), timeout) for each in as_written]
        right = any(
            equal and not _units_differ(reading.text, each)
            for (equal, _), each in zip(outcomes, as_written, strict=True)
        )
        place = reading.place.replace("number", "expression")
        reason = f"expected {aim}; the reply's {place} is {bare(reading.text)[:100]}"
        return scored(right, reason, reading, outcomes[0][1])

    made = builtin(score, name, threshold, ["math_match", 1])
    return replace(made, instant=False, reads_answer=True)


def _expected(answer: object) -> str:
    text = cell_text(answer)
    stated = stated_expression(text)
    text = stated.text if stated else text.removeprefix("# ")
    if len(text) > WINDOW:
        raise ValueError(f"`expected` is too long to be an answer, and marks none: {quoted(text)}.")
    return text


def _units_differ(got: str, wanted: str) -> bool:
    """A unit may be left out, but 5 cm is not 5 m, nor 4:30 a.m. 4:30 p.m."""
    units = [_UNIT.search(text) for text in (got, wanted)]
    return len({unit[1].lower().replace(".", "") for unit in units if unit}) > 1


def _read_words(reply: str) -> Reading | None:
    """An answer such as a name, which no search for expressions would find."""
    reply = own_part(reply)
    mark = next(marks(reply), None)
    text = re.split(r"[.,] ", mark.text if mark else reply, maxsplit=1)[0].strip(" *\n")
    return Reading(text, "stated answer" if mark else "text") if text else None


def _compared(got: str, wanted: str, timeout: float) -> tuple[bool, str]:
    """Whether they are equal, and one spelling for the value of `got`."""
    got_number, wanted_number = number_of(got), as_number(wanted)
    are_lists = all(_PAIR.fullmatch(text) for text in (got, wanted))  # or have a decimal comma
    if got_number and wanted_number and not are_lists:
        return got_number.equals(wanted_number), str(got_number)
    got = bare(got)
    if _WORDS.fullmatch(got) and _WORDS.fullmatch(wanted):  # or "east" would be e·a·s·t, and "seat"
        return got.casefold() == wanted.casefold(), got.casefold()
    if _TIME.fullmatch(got) and _TIME.fullmatch(wanted):  # or 4:30 would be the ratio 2:15
        return got.lstrip("0") == wanted.lstrip("0"), got.removeprefix("0")
    got_base, wanted_base = _BASE.fullmatch(got), _BASE.fullmatch(wanted)
    if got_base and wanted_base and got_base[1] != wanted_base[1]:  # math-verify drops a base
        return False, got
    equal, value = _verified(got, wanted, timeout)
    number = as_number(value or got)
    return equal or got.split() == wanted.split(), str(number or value or got)


@lru_cache(maxsize=4096)  # repetitions mostly give the same answer
def _verified(got: str, wanted: str, timeout: float) -> tuple[bool, str | None]:
    return _worker.compare(got, wanted, timeout)


class _Worker:
    """The process that compares. It starts when first needed, and again after it has ended."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def compare(self, got: str, wanted: str, timeout: float) -> tuple[bool, str | None]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._start()
            try:
                answer = self._exchange(json.dumps([got, wanted, timeout]))
            except BaseException:  # or its late answer would be taken for the next one's
                self.stop()
                raise
            if not answer:
                self.stop()
                raise TimeoutError(
                    f"{quoted(got)} could not be compared with {quoted(wanted)} within "
                    f"{timeout:g} s. See `timeout` of math_match."
                )
        equal, value = json.loads(answer)
        return equal, value

    def _start(self) -> None:
        # -P, since modules beside the script have the names of standard ones.
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("symbolic_worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def _exchange(self, request: str) -> str:
        """One line for another. Nothing comes back if the process has ended."""
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(OSError):
            print(request, file=self._process.stdin, flush=True)
        if self._process.stdout.readline() != "started\n":
            raise RuntimeError(
                "math-verify could not be started. To see why, run: python -c 'import math_verify'"
            )
        return str(self._process.stdout.readline())

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


_worker = _Worker()
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)
