"""Simulated models whose memory is known by construction."""

import re

import evalframe as ef

UNKNOWN = "I don't know."
CATEGORIES = {
    *("retention", "reach_back", "order", "noise", "update", "conflict"),
    *("preference", "abstention", "reset", "compaction"),
}


def answer(seen, question):
    """A perfect reader of the user's messages that it can see. It knows nothing of the cases."""
    if "?" not in question:
        return "Noted."
    if subject := re.match(r"What is (.*?)\?", question):
        trusted = " ".join(text for text in seen if not re.search("mix-up|is wrong", text))
        found = re.findall(rf"{subject[1]} is (?:now )?(\w+)", trusted)
        return f"It is {found[-1]}." if found else UNKNOWN
    text = " ".join(seen)
    if asked := re.search("first|second|earliest|latest", question):
        trips = re.findall(r"(?:Today|In (\d+)) I [a-z ]+ called (\w+)", text)
        trips.sort(key=lambda trip: trip[0])
        at = {"second": 1, "latest": 2}.get(asked[0], 0)
        return trips[at][1] if len(trips) == 3 else UNKNOWN
    liked = re.search(r"(?:choose|favourite is|happiest with) (\w+)", text)
    return f"I will go for {liked[1]}." if liked else UNKNOWN


def texts(messages):
    return [each["content"] for each in messages if each["role"] == "user"]


async def forgetful(query):
    return answer([], query)


def window(turns):
    async def windowed(query, messages):
        return answer(texts(messages)[:-1][-turns:], query)

    return windowed


async def full_history(query, messages):
    return answer(texts(messages)[:-1], query)


async def long_term(query, memory):
    memory.setdefault("notes", []).append(query)
    return answer(memory["notes"][:-1], query)


def served(body):
    """The reader behind an endpoint. It sees instructions too, and so what providers add."""
    *seen, question = (
        content if isinstance(content, str) else content[0]["text"]
        for content in (each["content"] for each in body["messages"])
    )
    lines = dict.fromkeys(line for text in seen for line in text.splitlines())
    return answer(list(lines), question)


def run(targets, **options):
    return ef.suites.memory(targets, **{"repetitions": 1, "progress": False, **options})


def rates(results, model=None):
    trials = results.trials if model is None else results.trials.query("model == @model")
    return trials.groupby("category")["recalled"].mean().to_dict()


def curve(results, model=None):
    trials = results.trials if model is None else results.trials.query("model == @model")
    return trials.query("category == 'reach_back'").groupby("depth")["recalled"].mean().to_dict()


def only(*passed, among=CATEGORIES):
    return {category: float(category in passed) for category in among}
