"""What a run learns about one provider's queue: how fast it may send, and whether it is down.

Nothing here waits or reads a clock. `limiter` asks when the next request may go, and tells what
became of each.
"""

from collections import deque
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from evalframe._core.rate_limits import Quota, RateLimits
from evalframe._targets.faults import Fault

_LONGEST_BACKOFF_S = 30

# The pace.
_CUT = 0.9  # what a 429 multiplies it by
_DEEPEST_CUT = 0.5  # where most requests are rejected
_MOST_CUTS = 4  # in a row. A window that is used up rejects all requests, however few they are
_GROWTH = 0.0015  # the share that an answer adds, and once more for each `_STREAK` in a row
_STREAK = 12
_FASTEST_GROWTH = 0.05  # which is also that of the first search
_GROWTH_A_SECOND = 0.08  # at most, and once more for each second since the last cut
_SEARCH_A_SECOND = 0.4
_FIRST_RATE = 12.0  # requests a second, at least. A burst says little about a rate
_FEWEST_SENT = 16  # to measure a rate by
_SLOWEST, _FASTEST = 0.02, 10_000.0

# Outages.
_DOWN_AFTER = 8  # first attempts in a row that meet one
_LONGEST_PROBE_GAP_S = 8
_PATIENCE_S = 30  # at most, for a provider that has not answered in this run
_LONG_PATIENCE_S = 600  # and for one that has
_MINUTE_S = 70  # outlasts a limit per minute

_RESET_MARGIN_S = 0.02  # a connection may have been opened before the provider read its clock
_RESET_SLACK = 0.01  # the share by which the wait for a reset may be longer than was stated


def backoff_s(retries_used: int) -> float:
    """The longest wait before a retry, where the provider names none."""
    return min(0.5 * 2.0 ** min(retries_used, 10), _LONGEST_BACKOFF_S)


class Sent(NamedTuple):
    """A request that is under way."""

    at: float
    number: int  # counted over its queue, from 1
    is_first_attempt: bool
    is_probe: bool  # it went to a provider that was down


@dataclass(slots=True)
class _Decline:
    """The requests since the rate was at its highest with most of them accepted."""

    peak: float
    n_requests: int = 1
    n_rejected: int = 0
    n_spells: int = 0  # of rejections, with answers between them


class Pace:
    """Finds a rate limit that nobody has stated.

    There is no limit until 429s come. Then requests are spaced evenly, from the rate that got
    through. It falls at each 429 and rises at each answer, which settles with about one request
    in twenty-five rejected.
    """

    def __init__(self) -> None:
        self.rate = inf  # requests a second
        self._sent: deque[float] = deque()  # the last second's times, or else the last few
        self._rejections: deque[float] = deque()  # those of them that were rejected
        self._next = self._cut_at = self._paced_since = -inf
        self._is_searching = False  # for a rate that is too high, after a first guess
        self._answers_in_a_row = self._cuts_in_a_row = 0
        self._share_now = self._share_lately = 0.0  # rejected, of about the last 10 and 30
        self._decline = _Decline(inf)
        self._share_ignored = 0.0  # of requests that are rejected at any rate

    def ready_at(self) -> float:
        return self._next

    def send(self, now: float) -> None:
        sent = self._sent
        sent.append(now)
        while len(sent) > _FEWEST_SENT and sent[0] < now - 1:
            sent.popleft()
        # Counted from when it was due, so that a late timer doesn't lower the rate.
        gap = 1 / self.rate
        self._next = max(self._next, now - gap / 2) + gap

    def answered(self, sent_at: float) -> None:
        self._count(rejected=False)
        if self.rate == inf or sent_at <= self._paced_since:
            return
        self._answers_in_a_row += 1
        self._cuts_in_a_row = 0
        if self._is_searching:
            share, most = _FASTEST_GROWTH, _SEARCH_A_SECOND
        else:
            share = min(_GROWTH * (1 + self._answers_in_a_row / _STREAK), _FASTEST_GROWTH)
            most = _GROWTH_A_SECOND * (1 + sent_at - self._cut_at)
        # Also bounded in time, since a window has to fill up before it rejects anything.
        self.rate += min(self.rate * share, most)
        if self.rate > _FASTEST:
            self.rate = inf

    def rejected(self, sent_at: float, now: float) -> None:
        self._count(rejected=True)
        self._rejections.append(sent_at)
        while self._rejections and self._rejections[0] < self._sent[0]:
            self._rejections.popleft()
        span_s = max(now - self._sent[0], 1)
        accepted = (len(self._sent) - len(self._rejections)) / span_s
        if self.rate == inf:
            if self._share_now < 0.15 or self._share_lately < self._share_ignored:
                return  # a lone 429 says nothing about a rate
            self._paced_since, self._is_searching, self._share_ignored = now, True, 0.0
        if sent_at <= self._paced_since:
            self.rate = accepted if span_s > 2 and accepted else max(accepted, _FIRST_RATE)
            self._decline = _Decline(self.rate)
        elif sent_at >= self._cut_at and self._cuts_in_a_row < _MOST_CUTS:
            self._cut(len(self._sent) / span_s, accepted)
            self._cut_at = now
        self._next = max(self._next, now + 1 / self.rate)

    def _count(self, *, rejected: bool) -> None:
        self._share_now += (rejected - self._share_now) / 10
        self._share_lately += (rejected - self._share_lately) / 30
        self._decline.n_requests += 1
        self._decline.n_rejected += rejected

    def _cut(self, sending: float, accepted: float) -> None:
        is_new = self._answers_in_a_row > 0  # and not one more from a window that is used up
        self._answers_in_a_row = 0
        self._cuts_in_a_row += 1
        self._is_searching &= not is_new
        rate = min(self.rate, 1.5 * sending)  # it may have grown past what the run can send
        mostly_rejected = self._share_now > 0.6
        if mostly_rejected or rate > self._decline.peak:
            self._decline = _Decline(rate)
        if mostly_rejected and is_new:
            rate = min(rate, max(accepted, rate * _DEEPEST_CUT))
        self.rate = max(rate * _CUT, _SLOWEST)

        decline = self._decline
        decline.n_spells += is_new
        if self.rate < decline.peak / 3 and decline.n_spells >= 6:
            # A limit this low would have rejected most requests at the peak. So these 429s come
            # whatever the rate is, and slowing down for them gains nothing.
            self.rate = inf
            self._share_ignored = min(decline.n_rejected / decline.n_requests + 0.25, 0.65)


class Allowance:
    """What is left of one limit that the headers state, in requests or in tokens."""

    def __init__(self) -> None:
        self.per_request = 1.0
        self._left = inf  # at `_since`, less what was sent after
        self._limit: float | None = None
        self._since = self._reset = -inf
        self._period = 0.0  # the longest wait for a reset that was stated
        self._refill = 0.0  # a second
        self._refills = True  # bit by bit, until a 429 shows that all comes back at the reset
        self._stated_by = 0  # the request's number

    def ready_at(self) -> float:
        lacking = min(self.per_request, self._limit or inf) - self._left
        if lacking <= 0:
            return -inf
        if self._refills and self._refill:
            return min(self._since + lacking / self._refill, self._reset)
        return self._reset

    def send(self, now: float) -> None:
        if now >= self._reset and self._left != inf:
            self._left, self._refill = self._limit or inf, 0.0
            self._reset = now + self._period
        self._left -= self.per_request

    def read(
        self, quota: Quota | None, sent: Sent, n_sent: int, now: float, *, rejected: bool
    ) -> None:
        if quota is None or quota.remaining is None:
            return
        if rejected and quota.remaining < self.per_request and self._refill:
            self._refills = False
        reset_s = 1.0 if quota.reset_s is None else quota.reset_s
        # A limit per day is left to end in a 429, which says whether it is final.
        if sent.number < self._stated_by or reset_s > _LONG_PATIENCE_S:
            return
        self._stated_by, self._limit = sent.number, quota.limit
        self._left = quota.remaining - (n_sent - sent.number) * self.per_request
        self._since = sent.at + _RESET_MARGIN_S
        # The provider read its clock at some time before its reply. To be early by a moment would
        # have a whole burst rejected, so a little of a long wait is given up to be safe.
        late_s = min(now - sent.at, reset_s * _RESET_SLACK)
        self._reset, self._period = self._since + late_s + reset_s, max(self._period, reset_s)
        used = max((quota.limit or 0) - quota.remaining, 0)
        self._refill = used / reset_s if reset_s else 0.0


class ProviderQueue:
    """One queue: a model at an address with a key, or else one target."""

    def __init__(self, retries: int) -> None:
        self.n_rounds = 1  # of `concurrency` trials each, that the run has for it
        self.in_flight = 0
        self.down_since: float | None = None
        self.given_up: Fault | None = None  # once set, only probes are sent
        self.outage: Fault | None = None  # that of the latest request to end
        self.answered_at = -inf
        self._retries = retries
        self._pace, self._requests, self._tokens = Pace(), Allowance(), Allowance()
        self._n_sent = self._outages_in_a_row = self._n_probes = 0
        self._not_before = self._probe_at = -inf

    def ready_at(self) -> float:
        """When the next request may go, if the provider is not down."""
        stated = max(self._not_before, self._requests.ready_at(), self._tokens.ready_at())
        return max(stated, self._pace.ready_at())

    def probe_at(self) -> float:
        """When a provider that is down is tried again. Infinite while a probe is under way."""
        return max(self._probe_at, self._not_before)

    @property
    def is_paced(self) -> bool:
        return self._pace.rate != inf

    @property
    def is_used_up(self) -> bool:
        """Whether it works, but has no room at present."""
        is_limited = self.outage is not None and self.outage.kind == "rate_limit"
        return is_limited and self.answered_at > -inf and self.is_paced

    def send(self, now: float, *, is_first_attempt: bool, is_probe: bool) -> Sent:
        self._n_sent += 1
        self.in_flight += 1
        for each in (self._pace, self._requests, self._tokens):
            each.send(now)
        if is_probe:
            self._probe_at = inf
        return Sent(now, self._n_sent, is_first_attempt, is_probe)

    def ended(self, sent: Sent, now: float) -> None:
        """The request is over, whether or not anything was learnt from it."""
        self.in_flight -= 1
        if sent.is_probe and self._probe_at == inf:
            self._probe_at = now

    def read_limits(self, limits: RateLimits, sent: Sent, now: float, *, rejected: bool) -> None:
        self._requests.read(limits.requests, sent, self._n_sent, now, rejected=rejected)
        self._tokens.read(limits.tokens, sent, self._n_sent, now, rejected=rejected)

    def answered(self, sent: Sent, now: float, tokens: int | None) -> None:
        self._pace.answered(sent.at)
        if tokens:
            is_first = self._tokens.per_request == 1
            self._tokens.per_request += (tokens - self._tokens.per_request) / (1 if is_first else 5)
        self.answered_at = now
        self.is_up()

    def is_up(self) -> None:
        self.down_since = self.given_up = self.outage = None
        self._outages_in_a_row = 0

    def met_outage(self, fault: Fault, sent: Sent, now: float, *, others_work: bool) -> None:
        """While `others_work`, waiting costs nothing, so the provider is not given up."""
        if fault.wait_s is not None:  # the provider's word holds for every call to it
            self._not_before = max(self._not_before, now + fault.wait_s)
        if fault.kind == "rate_limit" and fault.wait_s != 0:
            self._pace.rejected(sent.at, now)
        self.outage = fault
        # Other retries may be of a few cases that always fail.
        self._outages_in_a_row += sent.is_first_attempt or self.is_used_up
        if self.down_since is None:
            if self._outages_in_a_row < _DOWN_AFTER or not self._retries:
                return
            self.down_since, self._n_probes = now, 0
        elif sent.is_probe:
            self._n_probes += 1
            if now - self.down_since >= self._patience(fault) and not others_work:
                self.given_up = replace(fault, cause=f"its provider is down. {fault.cause}")
        else:
            return
        gap_s = min(backoff_s(self._n_probes), _LONGEST_PROBE_GAP_S)
        if fault.wait_s is not None and not self.given_up:
            gap_s = fault.wait_s
        self._probe_at = now + gap_s

    def _patience(self, fault: Fault) -> float:
        """About as long as it would take all the trials to use up their retries, within reason."""
        has_answered = self.answered_at > -inf
        of_one_trial = sum(map(backoff_s, range(self._retries)))
        most = _LONG_PATIENCE_S if has_answered else _PATIENCE_S
        of_all = min(self.n_rounds * of_one_trial, most)
        if fault.wait_s is not None:
            return max(of_all, self._retries * fault.wait_s)
        if self.is_used_up:
            return max(of_all, _MINUTE_S)
        return max(of_all, of_one_trial)
