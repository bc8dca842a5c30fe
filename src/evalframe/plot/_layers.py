"""A directed graph in layers, with a place of its own for each edge's label."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

Edge = tuple[str, str]


def layered(
    nodes: Sequence[str], edges: Sequence[Edge]
) -> tuple[list[list[Hashable]], dict[Edge, list[Hashable]]]:
    """The layers from the top, and the places that each edge passes from source to target.

    Nodes stand in even layers. An edge has a place ``(edge, layer)`` in every layer between its
    ends, so that it runs through no node (Sugiyama et al. 1981). No edge may be a self-loop.
    """
    depth = _depths(nodes, edges)
    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in nodes:
        layers[depth[node]].append(node)
    routes: dict[Edge, list[Hashable]] = {}
    near: dict[Hashable, list[Hashable]] = {}
    for edge in edges:
        start, end = depth[edge[0]], depth[edge[1]]
        between = range(start, end, 1 if start < end else -1)[1:]
        routes[edge] = [edge[0], *((edge, layer) for layer in between), edge[1]]
        for number in between:
            layers[number].append((edge, number))
        for a, b in pairwise(routes[edge]):
            near.setdefault(a, []).append(b)
            near.setdefault(b, []).append(a)
    for sweep in (layers, layers[::-1], layers):  # fewer crossings: each goes to its neighbours
        for fixed, layer in pairwise(sweep):
            share = {place: (at + 0.5) / len(fixed) for at, place in enumerate(fixed)}
            pull = {}
            for at, place in enumerate(layer):
                beside = [share[other] for other in near.get(place, ()) if other in share]
                pull[place] = sum(beside) / len(beside) if beside else (at + 0.5) / len(layer)
            layer.sort(key=pull.__getitem__)
    return layers, routes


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
