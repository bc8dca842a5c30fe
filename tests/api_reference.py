"""Write docs/api.md from the code: `python -m tests.api_reference`."""

import inspect
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import evalframe as ef
from evalframe._api.pairwise import Pairwise
from evalframe._cli.study.study import StudyFile
from evalframe._targets.local.target import LocalModel

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

# Keywords that many functions take, which the page lists once. Each group has its title, the start
# of the names that it applies to, and its keywords. One with a default is shared only with that.
SHARED = [
    (
        "[Analyses](summaries.md#shared-keywords) and charts",
        "ef.",
        'by="model" model="model" case="case" over=None scale=None kind=None '
        'higher_is_better=None method="auto" clustered_by=None missing="bound" '
        "confidence_level=0.95 n_resamples=9999 rng=0",
    ),
    ("Analyses of judges", "ef.", 'label="label" item="item" judge="judge"'),
    ("Charts", "ef.plot.", "facet=None order=None labels=None ax=None"),
    (
        "Runs",
        "ef.",
        "concurrency=8 timeout=120 retries=4 requests_per_minute=None max_cost_usd=None "
        "prices=None seed=None progress=True",
    ),
    ("Metrics", "ef.metrics.", "name threshold split"),
    ("Assertions", "ef.expect().", "executor because"),
]
# These keywords are their subject, so their signatures stand whole.
WHOLE = ("ef.metric", "ef.target", "ef.maf.metric", "ef.until", "ef.sample", "ef.label")

INTRODUCTION = """\
# API reference

This page lists every public name, with `import evalframe as ef`. Each heading links to the page
that explains its names, and `help(ef.run)` describes every argument.
`results`, `pairs`, `calibration` and `study` stand for what `ef.run`, `ef.pairwise`, `ef.calibrate`
and `ef.study` return. A name that starts with an underscore is private.
`python -m tests.api_reference` writes this page from the code.

In a signature, `…` stands for several of these shared keywords:
"""

# In the order of the reference: each page, and the modules or single names that it explains.
HOMES = {
    "running.md": "_api _core _results metrics._define",
    "targets.md": "_targets _core.trial _core.target _core.call",
    "cases.md": "_io ef.read_cases",
    "../datasets/README.md": "datasets",
    "store.md": "results.save",
    "other-tools.md": "_api.load",
    "agents.md": "maf._agents _targets.agents",
    "guide-agents.md": "ef.user ef.metrics.state_match ef.metrics.user_lapse",
    "agent-framework.md": "maf ef.workflow _analysis.workflows",
    "metrics.md": "metrics",
    "judges.md": "_api.pairwise metrics.judged",
    "trusting-judges.md": "_analysis.judges ef.sample results.with_labels results.without_labels",
    "red-team.md": "suites._redteam",
    "memory.md": "suites._memory",
    "guide-providers.md": "_analysis.availability",
    "summaries.md": "_analysis.quantiles _analysis.reliability _analysis.summary "
    "_analysis.custom _analysis.categories _analysis.failures",
    "comparing.md": "_analysis ef.until",
    "guide-experiments.md": "_analysis.benchmark _analysis.effects _targets.grid",
    "charts.md": "plot ef.plot.breaches ef.plot.recall",
    "widgets.md": "_display.widgets",
    "reports.md": "_display",
    "ci.md": "_cli",
}
PAGE_OF = {source: page for page, sources in HOMES.items() for source in sources.split()}

# What the functions return, under the name that the manual gives such an object.
RETURNED = {
    "results": ef.Results,
    "calibration": ef.Calibration,
    "ef.expect()": type(ef.expect()),
    "pairs": Pairwise,
    "study": StudyFile,
}


def public(module=ef, prefix="ef"):
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public(member, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", member


def members():
    for owner, kind in RETURNED.items():
        inherited = (pair for base in kind.__mro__ for pair in vars(base).items())
        for name, member in inherited:
            if isinstance(member, classmethod):
                yield f"ef.{kind.__name__}.{name}", getattr(kind, name)
            elif isinstance(member, cached_property):
                yield f"{owner}.{name}", property(member.func)
            else:
                yield f"{owner}.{name}", member
    yield "ef.local(...).serve", LocalModel.serve


def by_page():
    pages = defaultdict(list)
    for name, member in [*public(), *(pair for pair in members() if "._" not in pair[0])]:
        if callable(member) or isinstance(member, property):
            pages[page_of(name, member)].append((name, member))
    return {page: pages[page] for page in HOMES if pages[page]}


def page_of(name, member):
    module = getattr(member, "fget", member).__module__
    parts = module.split(".")[1:]
    for source in (name, *(".".join(parts[:end]) for end in range(len(parts), 0, -1))):
        if source in PAGE_OF:
            return PAGE_OF[source]
    raise LookupError(f"Say in HOMES which page explains {name}, of {module}.")


def signature(name, member):
    """As it is called: without annotations, and without arguments for what only we construct."""
    ours = (ef.RunStopped, ef.EvalframeWarning, ef.Call, ef.Event, ef.Metric, ef.Target, ef.Trial)
    if isinstance(member, property) or member in (*RETURNED.values(), *ours):
        return ""
    kept = [
        each.replace(annotation=each.empty, default=in_order(each.default))
        for each in inspect.signature(member).parameters.values()
        if each.name != "self"
    ]
    own = [each for each in kept if not is_shared(each, name)]
    if len(kept) - len(own) < 2 or name in WHOLE:
        return written(inspect.Signature(kept))
    named, stars, rest = written(inspect.Signature(own))[1:-1].partition(", **")
    return f"({named}, …{stars}{rest})" if named else "(…)"


def is_shared(parameter, name):
    shared = {
        each for _, start, group in SHARED if name.startswith(start) for each in group.split()
    }
    is_listed = parameter.name in shared or written(parameter) in shared
    return is_listed and parameter.kind is parameter.KEYWORD_ONLY


def written(code):
    return str(code).replace("'", '"')


def in_order(default):
    """A set would be written in another order by each process."""
    return tuple(sorted(default)) if isinstance(default, frozenset) else default


def purpose(member):
    return inspect.getdoc(member).partition("\n")[0].replace("``", "`")


def render():
    shared = [f"- {title}: `{', '.join(group.split())}`\n" for title, _, group in SHARED]
    sections = [INTRODUCTION, "".join(shared)]
    for page, entries in by_page().items():
        title = re.match(r"# (.+)", (PAGE.parent / page).read_text(encoding="utf-8"))[1]
        items = [f"- `{name}{signature(name, each)}`: {purpose(each)}\n" for name, each in entries]
        sections.append(f"## [{title}]({page})\n\n{''.join(items)}")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
