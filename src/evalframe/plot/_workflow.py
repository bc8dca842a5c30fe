"""A workflow's graph, with each edge as heavy as it is common."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from evalframe._analysis import workflows
from evalframe._analysis.arguments import By, Over
from evalframe._analysis.tables import by_columns, where
from evalframe._core import formatting, near_matches
from evalframe._core.formatting import Row
from evalframe._results import Results
from evalframe.plot import _captions, _groups, _matrix, _rows, _style
from evalframe.plot._groups import Options
from evalframe.plot._layout import Layout, by_with_facet, lay_out, names_of
from evalframe.plot._names import Labels, Order
from evalframe.plot._page import Page, chart
from evalframe.plot._panels import Drawn, Panels, draw_layout
from evalframe.plot._style import INERT, LINE_HEIGHT

Edge = tuple[str, str]
Point = tuple[float, float]
# In a layer: an executor's name, or ``(edge, layer)`` where an edge passes through it.
Slot = Hashable

_PARTS = ["source", "target", "executor"]  # the columns that name an edge or an executor
_NODE_PT, _LABEL_PT, _BEND_PT = 50, 33, 9  # the least width of each kind of slot


@dataclass(frozen=True)
class _Graph:
    """Lengths are in points: to the right of the middle, and down from the top."""

    shares: dict[Edge, Row]  # an edge that is not here leads into a nested workflow
    routes: dict[Edge, list[Slot]]
    points: dict[Slot, Point]
    texts: dict[Slot, str]
    half_heights: dict[Slot, float]  # of the texts
    height: float


@chart
def workflow(
    results: Results,
    model: str | None = None,
    *,
    by: By = "model",
    case: str | None = "case",
    over: Over = None,
    confidence_level: float = 0.95,
    facet: str | None = None,
    order: Order = None,
    labels: Labels = None,
    ax: Panels = None,
) -> Drawn:
    """Draw a workflow's executors, and the share of trials that take each edge.

    Several groups, or a graph too wide for the page, get a row for each edge instead.

    Parameters
    ----------
    results
        The `Results` of a run that has a workflow among its targets.
    model
        Which of several workflows to draw.
    by, case, over
        As in `evalframe.edges`.
    confidence_level
        Of the intervals.
    facet
        A column, each of whose values gets a panel with a row for each edge.
    order, labels
        As in `ranking`, for the groups and panels. `labels` also renames executors.
    ax
        Where to draw: with `facet`, one Axes for each panel. The default is a new figure.

    Returns
    -------
    Axes
        The chart, which `save` writes to a file. With `facet`, an array with one for each panel.

    See Also
    --------
    evalframe.edges : The table of the edges.
    evalframe.steps : The table of the executors.
    timeline : One trial's steps against the clock.

    Examples
    --------
    >>> import evalframe as ef
    >>> from agent_framework import WorkflowBuilder, WorkflowContext, executor
    >>> @executor
    ... async def draft(text: str, ctx: WorkflowContext[str]):
    ...     await ctx.send_message(text)
    >>> @executor
    ... async def review(text: str, ctx: WorkflowContext[str, str]):
    ...     await ctx.yield_output(text)
    >>> def build():
    ...     return WorkflowBuilder(start_executor=draft).add_edge(draft, review).build()
    >>> results = ef.run(ef.workflow(build), ["Hello"], repetitions=2, progress=False)
    >>> len(ef.plot.workflow(results).patches)  # one arrow
    1
    """
    by = by_with_facet(results, by, facet)
    options: Options = {"by": by, "case": case, "over": over, "confidence_level": confidence_level}
    edges, steps = workflows.edges(results, **options), workflows.steps(results, **options)
    if model is not None:
        known = list(steps["model"].unique()) if "model" in steps else []
        if model not in known:
            raise ValueError(
                f"`model` is {model!r}, and must name a workflow, with 'model' in `by`. "
                + near_matches(model, known)
            )
        edges, steps = where(edges, "model", model), where(steps, "model", model)
    columns, reached = by_columns(edges, "source"), where(steps, "metric", "reached")
    names = names_of(reached[columns], steps["executor"], facet, order, labels)
    if len(edges):
        table, what = edges, "Share of trials that take an edge"
        parts = edges["source"].map(names.text) + " → " + edges["target"].map(names.text)
    else:
        table, what = reached, "Share of trials"
        parts = reached["executor"].map(names.text)

    one_group = len(set(_groups.keys_of(reached[columns]))) == 1 and facet is None
    telling = [name for name in columns if name == facet or len(set(reached[name])) > 1]
    # Numbered, since two edges may be given the same text.
    numbers = table.groupby(list(table.columns.intersection(_PARTS)), sort=False).ngroup()
    keys = table[telling].assign(edge=[f"edge {number}" for number in numbers])
    shown_as = dict(zip(keys["edge"], parts, strict=True))
    names, equal = replace(names, texts={**names.texts, **shown_as}), np.zeros(len(keys))
    layout = lay_out(keys, equal, equal, facet=facet, names=names, blocks=False)
    rows = layout.place(table, keys)
    rows["look"] = pd.Series(_groups.looks_of(rows[columns]), index=rows.index, dtype=object)

    caption = [f"{names.labels_of(rows[columns])[0]}:"] if one_group and columns else []
    per = "" if one_group else _groups.group_noun(columns)
    caption += [
        _captions.basis(rows, confidence_level, per=per, what=what),
        *layout.caption(rows),
        *_captions.notes(rows["notes"], names.labels_of(rows[columns]), rows_are="groups"),
    ]
    nodes = _nodes(steps, edges) if one_group else None
    if nodes is not None:
        nodes["label"] = nodes.index.map(names.text)
    return draw_layout(ax, layout, partial(_draw, layout, rows, nodes, caption))


def _nodes(steps: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """A row for each executor, with the ``lines`` that stand under its name."""
    nodes = steps[steps["metric"] == "reached"].set_index("executor")
    failed = steps[steps["metric"] == "failed"].set_index("executor")["estimate"]
    loops = edges[edges["source"] == edges["target"]].set_index("source")["estimate"]
    shares = {"ran in": nodes["estimate"], "repeated in": loops, "failed in": failed[failed > 0]}
    lines = [
        [
            f"{verb} {formatting.percent(share[name], 0)}"
            for verb, share in shares.items()
            if name in share
        ]
        for name in nodes.index
    ]
    return nodes.assign(lines=pd.Series(lines, index=nodes.index))


def _draw(
    layout: Layout, table: pd.DataFrame, nodes: pd.DataFrame | None, caption: list[str], page: Page
) -> None:
    rows = table.to_dict("records")
    page.caption = list(caption)
    graph = None if nodes is None else _lay_out(rows, nodes, page)
    page.ax.spines["bottom"].set_visible(graph is None)
    if graph is None:
        page.xlabel = "Share of trials"
        texts = _captions.row_texts(rows, limits=page.shows_limits)
        _rows.draw_estimates(page, layout, table, (0, 1), texts)
        return
    if missing := _captions.missing(rows[0]["n_missing"], rows[0]["n_trials"]):
        page.caption.append(f"Trials: {missing}.")
    if any(row["estimate"] == 0 for row in graph.shares.values()):
        page.caption.append("Dashed: never taken.")
    if len(graph.routes) > len(graph.shares):
        page.caption.append("Dotted: runs the workflow below.")
    _draw_graph(graph, rows[0]["look"].color, page)


def _lay_out(rows: Sequence[Row], nodes: pd.DataFrame, page: Page) -> _Graph | None:
    """Where everything in the graph goes, or None if it does not fit the page."""
    names, size, room = list(nodes.index), page.small_size, page.width - 8
    # A loop on one executor is told in its box, and a row without a source is an executor's own.
    shares = {
        (row["source"], row["target"]): row
        for row in rows
        if row.get("source") != row.get("target")
    }
    entries = nodes[nodes["entry"].astype(bool) & nodes["parent"].notna()]
    nestings = [(outer, str(name)) for name, outer in entries["parent"].items() if outer != name]
    layers, routes = _layers(names, list(dict.fromkeys([*shares, *nestings])))
    texts = {routes[edge][1]: _edge_text(row) for edge, row in shares.items()}
    least_widths = dict.fromkeys(names, _NODE_PT) | dict.fromkeys(texts, _LABEL_PT)

    xs: dict[Slot, float] = {}
    for layer in layers:
        widths = np.array([least_widths.get(slot, _BEND_PT) for slot in layer]) * size / 6
        if widths.sum() > room:
            return None
        widths += min((room - widths.sum()) / len(layer), 90)
        xs |= zip(layer, widths.cumsum() - widths / 2 - widths.sum() / 2, strict=True)
        if executors := [slot for slot in layer if isinstance(slot, str)]:
            width = widths[layer.index(executors[0])] - 10
            labels = list(nodes["label"][executors])
            labels = _style.fit_names(labels, width, size, max_lines=2)
            for name, label in zip(executors, labels, strict=True):
                texts[name] = "\n".join([label, *nodes["lines"][name]])

    _straighten(layers, routes, xs)
    halves = {
        slot: LINE_HEIGHT * size * (text.count("\n") + 1) / 2 + 2 for slot, text in texts.items()
    }
    heights = np.array([2 * max(halves.get(slot, 0) for slot in layer) + 13 for layer in layers])
    if not page.sets_height and heights.sum() > page.spare_height + 45:  # it needs no x axis
        return None
    ys = heights.cumsum() - heights / 2
    points = {slot: (xs[slot], y) for layer, y in zip(layers, ys, strict=True) for slot in layer}
    return _Graph(shares, routes, points, texts, halves, float(heights.sum()))


def _straighten(
    layers: list[list[Slot]], routes: dict[Edge, list[Slot]], xs: dict[Slot, float]
) -> None:
    """Let a long edge that passes outside of everything run straight, and not follow each layer."""
    for end, outermost in ((0, min), (-1, max)):
        outer = {layer[end] for layer in layers if len(layer) > 1}
        for route in routes.values():
            bends = route[2:-1]  # its label, in the first slot between, needs the room that it has
            if bends and outer.issuperset(bends):
                xs |= dict.fromkeys(bends, outermost(xs[slot] for slot in route[1:-1]))


def _edge_text(row: Row) -> str:
    share = formatting.percent(row["estimate"], 0)
    interval = formatting.interval(row, _matrix.BARE_PERCENT)
    return f"{share}\n{interval}" if interval else share


def _layers(
    nodes: Sequence[str], edges: Sequence[Edge]
) -> tuple[list[list[Slot]], dict[Edge, list[Slot]]]:
    """The layers from the top, and the slots that each edge passes from source to target.

    Nodes stand in even layers. An edge has a slot in every layer between its ends, so that it runs
    through no node (Sugiyama et al. 1981). No edge may be a self-loop.
    """
    depth = _depths(nodes, edges)
    layers: list[list[Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in nodes:
        layers[depth[node]].append(node)
    routes: dict[Edge, list[Slot]] = {}
    neighbours: dict[Slot, list[Slot]] = {}
    for edge in edges:
        start, end = depth[edge[0]], depth[edge[1]]
        between = range(start, end, 1 if start < end else -1)[1:]
        routes[edge] = [edge[0], *((edge, number) for number in between), edge[1]]
        for number in between:
            layers[number].append((edge, number))
        for a, b in pairwise(routes[edge]):
            neighbours.setdefault(a, []).append(b)
            neighbours.setdefault(b, []).append(a)
    # For fewer crossings, each slot moves to the mean place of its neighbours: down, up and down.
    for sweep in (layers, layers[::-1], layers):
        for fixed, layer in pairwise(sweep):
            places, wanted = _spread(fixed), _spread(layer)
            for slot in layer:
                if near := [places[each] for each in neighbours.get(slot, ()) if each in places]:
                    wanted[slot] = sum(near) / len(near)
            layer.sort(key=wanted.__getitem__)
    return layers, routes


def _spread(layer: list[Slot]) -> dict[Slot, float]:
    """Each slot's place between 0 and 1."""
    return {slot: (index + 0.5) / len(layer) for index, slot in enumerate(layer)}


def _depths(nodes: Sequence[str], edges: Sequence[Edge]) -> dict[str, int]:
    """Twice the longest way down to each node. An edge that closes a loop runs upward."""
    finished: list[str] = []
    seen: set[str] = set()

    def visit(node: str) -> None:
        if node not in seen:
            seen.add(node)
            for source, target in edges:
                if source == node:
                    visit(target)
            finished.append(node)

    for node in nodes:
        visit(node)
    depth: dict[str, int] = {}
    for node in reversed(finished):
        above = (depth[source] for source, target in edges if target == node and source in depth)
        depth[node] = max(above, default=-2) + 2
    return depth


def _draw_graph(graph: _Graph, color: str, page: Page) -> None:
    ax = page.ax
    ax.set(xticks=[], yticks=[], xlim=(4 - page.width / 2, page.width / 2 - 4))
    ax.set_ylim(graph.height, 0)
    page.arrange(graph.height)
    stretch = graph.height / page.data_size[1]  # texts keep their size in a figure that is lower
    for edge, route in graph.routes.items():
        points = [graph.points[slot] for slot in route]
        for end, beside in ((0, 1), (-1, -2)):
            half_height = (graph.half_heights[route[end]] + 1) * stretch
            points[end] = _on_box(points[end], half_height, toward=points[beside])
        _draw_arrow(ax, points, graph.shares.get(edge), color)
    for slot, text in graph.texts.items():
        is_node = isinstance(slot, str)
        ax.text(
            *graph.points[slot],
            text,
            horizontalalignment="center",
            verticalalignment="center",
            fontsize=page.small_size,
            bbox={
                "boxstyle": "round,pad=0.4" if is_node else "round,pad=0.1",
                "facecolor": ax.get_facecolor(),
                "edgecolor": _style.ink(0.7) if is_node else "none",
                "linewidth": 0.7,
            },
            gid="node" if is_node else "share",
            **INERT,
        )


def _on_box(middle: Point, half_height: float, toward: Point) -> Point:
    """Where an edge meets a box: on its top or bottom, and leaning the way that the edge goes."""
    x, y = middle
    return x + np.clip((toward[0] - x) / 6, -12, 12), y + np.sign(toward[1] - y) * half_height


def _draw_arrow(ax: Axes, points: list[Point], row: Row | None, color: str) -> None:
    """A smooth line through the points, as heavy as the row's share. No row is a nesting."""
    if row is None:
        share, dashes = 0.0, ":"
    else:
        share = float(np.nan_to_num(row["estimate"]))
        dashes = "-" if share else "--"
    corners = [points[0]]
    for (x0, y0), (x1, y1) in pairwise(points):
        corners += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    arrow = FancyArrowPatch(
        path=Path(corners, [Path.MOVETO] + [Path.CURVE4] * (len(corners) - 1)),
        arrowstyle="-|>",
        mutation_scale=6,
        linewidth=0.6 + 2.4 * share,
        linestyle=dashes,
        color=color if share else _style.ink(0.5),
        joinstyle="miter",
        gid="edge",
    )
    ax.add_patch(arrow)
