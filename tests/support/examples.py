"""Run the Python examples of a Markdown page, and compare or rewrite the outputs that it shows."""

import ast
import asyncio
import contextlib
import inspect
import io
import os
import re
import tempfile
from dataclasses import dataclass
from unittest import mock

import matplotlib.pyplot as plt
import pandas as pd

from tests.support.endpoint import Endpoint, echo
from tests.support.judge import by_rule, question

EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n*```text\n(?P<shown>.*?)^```$)?", re.DOTALL | re.MULTILINE
)
PROVIDER_SETTINGS = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "FOUNDRY_")


@dataclass
class Output:
    """What a page shows under an example, where it does so, and what the example really gave."""

    shown: str
    actual: str
    span: tuple[int, int]

    @property
    def is_right(self):
        return matches(self.shown, self.actual)

    def rewritten(self):
        """The real output, keeping each line with `...` that still stands for one of its lines."""
        patterns = [line for line in self.shown.splitlines(True) if "..." in line]
        lines = []
        for line in self.actual.splitlines(True):
            kept = next((pattern for pattern in patterns if matches(pattern, line)), None)
            if kept:
                patterns.remove(kept)
            lines.append(kept or line)
        return "".join(lines)


def matches(shown, actual):
    """Whether the texts are equal, where `...` stands for any part of one line."""
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), actual) is not None


def simulated_model(body):
    return (by_rule if "real tags" in question(body) else echo)(body)


@contextlib.contextmanager
def sandbox():
    """An empty folder, a terminal of 100 columns, and a simulated model in place of OpenAI's."""
    with Endpoint(simulated_model) as endpoint, tempfile.TemporaryDirectory() as folder:
        environ = {k: v for k, v in os.environ.items() if not k.startswith(PROVIDER_SETTINGS)}
        environ.update(OPENAI_BASE_URL=endpoint.url, OPENAI_API_KEY="key-for-tests", COLUMNS="100")
        with (
            mock.patch.dict(os.environ, environ, clear=True),
            contextlib.chdir(folder),
            pd.option_context("display.width", 100, "display.max_columns", 20),
        ):
            yield
    plt.close("all")


def run_cell(source, filename, scope, runner):
    """Run code as a notebook does, with `await` allowed. Return its last expression's value."""

    def run(tree, mode):
        code = compile(tree, filename, mode, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, scope)
        return runner.run(value) if code.co_flags & inspect.CO_COROUTINE else value

    tree = ast.parse(source, filename)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    run(tree, "exec")
    return run(ast.Expression(last.value), "eval") if last else None


def run_page(page):
    """Run a page's examples in order, in one namespace. Return an `Output` for each one shown."""
    text, scope, outputs = page.read_text(encoding="utf-8"), {"__name__": "example"}, []
    with sandbox(), asyncio.Runner() as runner:
        for example in EXAMPLE.finditer(text):
            # Blank lines in front make a traceback give the line of the page.
            source = "\n" * text.count("\n", 0, example.start("code")) + example["code"]
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                value = run_cell(source, page.name, scope, runner)
            if example["shown"] is None:
                continue
            if value is not None:
                print(repr(value), file=printed)
            actual = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
            outputs.append(Output(example["shown"], actual, example.span("shown")))
    return outputs


def rewrite(page):
    """Replace each wrong output of a page with the real one. Return those that were wrong."""
    wrong = [output for output in run_page(page) if not output.is_right]
    text = page.read_text(encoding="utf-8")
    for output in reversed(wrong):
        start, end = output.span
        text = text[:start] + output.rewritten() + text[end:]
    page.write_text(text, encoding="utf-8")
    return wrong
