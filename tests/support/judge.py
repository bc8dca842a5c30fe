"""A simulated judge. It reads our questions by rule, and knows nothing of quality."""

import json
import re

import evalframe as ef


def question(body):
    """The text of a request's last message."""
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def blocks(text, tag):
    """The contents of the real tags of one name."""
    mark = re.search(r"real tags end in -(\w+)\.", text)[1]
    return re.findall(rf"<{tag}-{mark}[^>]*>\n(.*?)\n?</{tag}-{mark}>", text, re.DOTALL)


def verdict(query):
    """Claims are sentences, support is a verbatim match, and a reply names its own rating."""
    form, responses = query.splitlines()[-1], blocks(query, "response")

    def each(key, tag, holds):
        first = int(re.match(r'\{"(\d+)"', form)[1])
        items = blocks(query, tag) if tag else re.findall(r"^\d+\. (.*)", query, re.MULTILINE)
        return {n: {"reason": "by rule", key: holds(item)} for n, item in enumerate(items, first)}

    if '"claims"' in form:
        return {"claims": re.findall(r"\w[^.?]*\.", responses[0])}
    if '"supported"' in form:
        return each("supported", "claim", lambda claim: claim in blocks(query, "context")[0])
    if '"useful"' in form:
        return each("useful", "passage", lambda passage: "useful" in passage)
    if '"met"' in form:
        return each("met", None, lambda criterion: criterion in responses[0])
    ratings = [int((re.findall(r"worth (\d)", each) or [5])[-1]) for each in responses]
    if '"winner"' in form:
        a, b = ratings
        return {"reason": "by rule", "winner": "A" if a > b else "B" if b > a else "tie"}
    return {"reason": "by rule", "score": ratings[0]}


def by_rule(body):
    """A script for `Endpoint`."""
    return json.dumps(verdict(question(body)))


def judge_at(endpoint, model="judge"):
    return ef.chat(model, base_url=endpoint.url, api_key="key-for-tests")
