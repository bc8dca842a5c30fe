"""A small study whose every figure is known. Its models and judges are simulated by functions."""

import json
import time

import evalframe as ef

HOSTILE = '<img src=x onerror="window.hacked=1"> $x^2$ costs $5'
CASES = [
    {
        "case": f"c{number:02}",
        "query": f"Question {number}: {HOSTILE if number == 3 else 'what does a ticket cost?'}",
        "topic": "maths" if number % 2 else "travel",
        "level": number,
        "tags": ["odd" if number % 2 else "even"],
    }
    for number in range(24)
]


def _number(query):
    return int(query.split()[1].rstrip(":"))


def _reply(query, right):
    call = {"name": "look_up", "arguments": {"item": _number(query)}, "result": "4 euros"}
    return ef.Reply(f"{'right' if right else 'wrong'}\nabout {query}", tool_calls=[call])


def careful(query, repetition):
    """Always fails c03, and fails c05 in two repetitions of four."""
    number = _number(query)
    return _reply(query, number != 3 and not (number == 5 and repetition in (1, 2)))


def hasty(query, repetition):
    """Fails the odd cases, and crashes once on c00."""
    if (_number(query), repetition) == (0, 3):
        raise RuntimeError("out of ideas")
    return _reply(query, _number(query) % 2 == 0)


def _judge(name):
    def judge(query):
        good = "\nright\n" in query
        return json.dumps({"reason": f"{name} thinks it {good}", "score": 5 if good else 1})

    return judge


def length(response):
    return len(response)


def mostly_right(response):
    return int(response) % 5 > 0


def half_read(response):
    """Like a judge that passes all that it can read, and fails on half."""
    if int(response) % 2:
        raise RuntimeError("unreadable")
    return True


def study(**options):
    panel = ef.panel({name: _judge(name) for name in ("first", "second", "third")})
    metrics = [ef.metrics.rubric(panel, "The reply is correct.", name="correct"), length]
    models = {"careful": careful, "hasty": hasty}
    return ef.run(models, CASES, metrics, repetitions=4, progress=False, **options)


def held_run(release):
    """A run whose second round waits until the file `release` is there."""

    def waiting(query, repetition):
        while repetition and not release.exists():
            time.sleep(0.05)
        return "right" if _number(query) % 4 else "wrong"

    return ef.run({HOSTILE: waiting}, CASES, [ef.metrics.contains("right")], repetitions=2)
