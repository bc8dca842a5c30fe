"""Keeping a run under its cost cap."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

_MOST_UNKNOWN = 3  # calls that broke off, of a kind whose cost has never been seen


class CapReached(Exception):
    """There is no room under the cap for repeating a trial."""


@dataclass(slots=True)
class TrialCost:
    """What one trial has cost so far, with its judges and its failed attempts."""

    kind: Hashable  # trials of one kind are expected to cost alike
    usd: float = 0.0
    settled_usd: float = 0.0  # the part that already counts as spent for good
    typical: bool = True  # False if a call failed, so that the sum says little about other trials
    broke_off: bool = False  # whether a paid call did, so that a retry pays for it again


class Budget:
    """Admits a trial only while it and all those under way are expected to fit under the cap.

    A trial is expected to cost as much as the dearest of its kind so far. The dearest of a few
    is a poor guess, so no more run at once than have finished with a typical cost, and at first
    only one.
    """

    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.spent: float | None = None  # None until some call has a known cost
        self.assumed = 0.0  # for calls that broke off
        self.waiting: Counter[Hashable] = Counter()  # the trials that wait for their provider
        self._settled = 0.0
        self._finished: Counter[Hashable] = Counter()
        self._under_way: Counter[Hashable] = Counter()
        self._dearest: dict[Hashable, float] = {}
        self._unknown: Counter[Hashable] = Counter()  # calls that broke off, with no cost to assume

    @property
    def n_unknown(self) -> int:
        return self._unknown.total()

    def fits(self, kind: Hashable) -> bool:
        """Whether a trial of this kind may be admitted now."""
        if self.cap is None:
            return True
        if kind in self._finished:
            if self._under_way[kind] >= self._finished[kind]:
                return False
        elif self._under_way[kind] or any(
            each not in self._finished and not self.waiting[each] for each in +self._under_way
        ):
            return False  # one trial of unknown cost at a time, unless its provider keeps it
        return self._settled < self.cap and self._has_room(self._dearest.get(kind, 0.0), self.cap)

    def can_not_count(self, kind: Hashable) -> bool:
        """Whether so many of its calls had an unknown cost that the cap would be a pretence."""
        return self._unknown[kind] >= _MOST_UNKNOWN

    def fits_retry(self, cost: TrialCost) -> bool:
        """Whether a trial under way may try again. After a rejection, which is free, it may."""
        if self.cap is None or not cost.broke_off:
            return True
        return not self.can_not_count(cost.kind) and self._has_room(0.0, self.cap)

    def admit(self, cost: TrialCost) -> None:
        """Reserve room for a trial, until `pause` or `settle`."""
        if self.cap is not None:
            self._under_way[cost.kind] += 1

    def charge(self, cost: TrialCost, usd: float) -> None:
        cost.usd += usd
        self.spent = (self.spent or 0.0) + usd

    def charge_broken_call(self, cost: TrialCost) -> None:
        """A call broke off, and is likely to be charged for all the same."""
        if self.cap is None:
            return
        cost.broke_off = True
        if usd := self._dearest.get(cost.kind):
            self._assume(usd)
        else:
            self._unknown[cost.kind] += 1

    def charge_lost_work(self, cost: TrialCost) -> None:
        """Count calls that were lost with their worker. Raises `CapReached` if no repeat fits."""
        self.charge_broken_call(cost)
        if self.cap is not None and not self._has_room(0.0, self.cap):
            cost.typical = False
            raise CapReached

    def pause(self, cost: TrialCost) -> None:
        """Count what a trial has spent, and free its room until it is admitted again."""
        if self.cap is not None:
            self._settled += cost.usd - cost.settled_usd
            cost.settled_usd = cost.usd
            self._under_way[cost.kind] -= 1

    def settle(self, cost: TrialCost) -> None:
        self.pause(cost)
        if self.cap is not None and cost.typical:
            dearest = self._dearest[cost.kind] = max(cost.usd, self._dearest.get(cost.kind, 0.0))
            self._finished[cost.kind] += 1
            self._assume(dearest * self._unknown.pop(cost.kind, 0))

    def _assume(self, usd: float) -> None:
        self.assumed += usd
        self._settled += usd

    def _has_room(self, usd: float, cap: float) -> bool:
        reserved = sum(self._dearest.get(kind, 0) * n for kind, n in self._under_way.items())
        return self._settled + reserved + usd <= cap * (1 + 1e-9)
