"""Simulated judges and models whose true verdicts are known, for tests of labels."""

import json

import evalframe as ef


def model(right, crashes=()):
    """Right on the first `right` of every ten cases, and wrong but polite on the next two."""

    def answer(query, repetition):
        number = int(query.split()[-1])
        if number in crashes:
            raise RuntimeError("crashed")
        kind = "RIGHT" if number % 10 < right else "POLITE" if number % 10 < right + 2 else "RUDE"
        return f"{kind} reply {repetition} to {number}"

    return answer


def judge(*liked, fails_on=None):
    """Gives top marks to the replies that hold one of these words."""

    def rate(query):
        if fails_on and fails_on in query:
            return "no idea"
        return json.dumps(
            {"reason": "simulated", "score": 5 if any(w in query for w in liked) else 1}
        )

    return rate


def study(judges, targets=None, cases=40, repetitions=1, metric=None, **options):
    return ef.run(
        targets or {"alpha": model(8), "beta": model(3)},
        [{"case": f"c{i}", "query": f"question {i}", "topic": i % 2} for i in range(cases)],
        [ef.metrics.rubric(judges, "The reply is good.", name="good", **(metric or {}))],
        repetitions=repetitions,
        progress=False,
        **options,
    )


def filled(sheet):
    """The sheet with the true labels."""
    return sheet.assign(label=sheet["response"].str.contains("RIGHT"))
