"""The cost cap."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass


class CapReached(Exception):
    """There is no room under the cap for a trial, or for repeating one."""


@dataclass(slots=True)
class Bill:
    """What one trial has cost so far, with its judges and its failed attempts."""

    kind: Hashable  # trials of one kind are expected to cost alike
    usd: float = 0.0
    whole: bool = True  # False if a call failed, so that the sum says little about other trials
    lost: int = 0  # calls that broke off, and are likely to be charged for all the same


class Budget:
    """Admits a trial only while it and all those under way are expected to fit under the cap.

    A trial is expected to cost as much as the dearest of its kind so far. The dearest of a few
    is a poor guess, so no more run at once than have finished whole, and at first only one.
    """

    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.spent: float | None = None  # None until some call has a known cost
        self.assumed = 0.0  # for lost calls
        self._settled = 0.0
        self._seen: Counter[Hashable] = Counter()
        self._dearest: dict[Hashable, float] = {}
        self._open: Counter[Hashable] = Counter()
        self._turn, self._change = asyncio.Lock(), asyncio.Event()

    async def admit(self, kind: Hashable) -> Bill:
        """A bill to run up. Raises `CapReached`."""
        if self.cap is None:
            return Bill(kind)
        async with self._turn:  # in order, so that cheap trials don't overtake dear ones
            while not self._fits(kind, self.cap):
                if not self._open.total():
                    raise CapReached
                self._change.clear()
                await self._change.wait()
            self._open[kind] += 1
            return Bill(kind)

    def charge(self, bill: Bill, usd: float) -> None:
        bill.usd += usd
        self.spent = (self.spent or 0.0) + usd

    def lose(self, bill: Bill) -> None:
        """Count a call that was lost with its worker. Raises `CapReached` if no repeat fits."""
        if self.cap is None or (usd := self._dearest.get(bill.kind)) is None:
            bill.lost += 1
            return
        self.assumed += usd
        self._settled += usd
        if not self._has_room(0.0, self.cap):
            bill.whole = False
            raise CapReached

    def settle(self, bill: Bill) -> None:
        if self.cap is None:
            return
        if bill.whole:
            self._dearest[bill.kind] = max(bill.usd, self._dearest.get(bill.kind, 0.0))
            self._seen[bill.kind] += 1
        assumed = bill.lost * self._dearest.get(bill.kind, 0.0)
        self.assumed += assumed
        self._settled += bill.usd + assumed
        self._open[bill.kind] -= 1
        self._change.set()

    def _fits(self, kind: Hashable, cap: float) -> bool:
        if kind not in self._seen:
            if any(each not in self._seen for each in +self._open):
                return False
        elif self._open[kind] >= self._seen[kind]:
            return False
        return self._settled < cap and self._has_room(self._dearest.get(kind, 0.0), cap)

    def _has_room(self, usd: float, cap: float) -> bool:
        reserved = sum(self._dearest.get(each, 0) * count for each, count in self._open.items())
        return self._settled + reserved + usd <= cap * (1 + 1e-9)
