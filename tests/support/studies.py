"""Study files around a simulated model that adds two numbers."""

import json
from textwrap import dedent

from tests.support.judge import by_rule

KEY = "loopback-key-0123456789"


def add(body):
    """The model "good" is always right, any other for even numbers, and a judge goes by rule."""
    if body["model"].startswith("judge"):
        return by_rule(body)
    a, b = map(int, body["messages"][-1]["content"].split("+"))
    return str(a + b) if body["model"] == "good" or a % 2 == 0 else "No idea."


def chat(endpoint, name, section="targets"):
    return f'[{section}.{name}]\nchat = "{name}"\nbase_url = "{endpoint.url}"\n'


def write(folder, *parts, cases=20, top="", run="", metrics=("exact_match",), name="study.toml"):
    folder.mkdir(exist_ok=True)
    rows = "".join(f"c{i},{i}+1,{i + 1},{'odd' if i % 2 else 'even'}\n" for i in range(cases))
    (folder / "cases.csv").write_text(f"case,query,expected,kind\n{rows}")
    listed = "" if metrics is None else f"metrics = {json.dumps(metrics)}\n"
    head = f'cases = "cases.csv"\n{listed}{top}\n[run]\nrepetitions = 1\nprogress = false\n{run}\n'
    (folder / name).write_text(head + "\n".join(map(dedent, parts)))
    return folder / name


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
