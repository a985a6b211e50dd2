"""The cheapest set of nodes that separates two others in a graph."""

import collections
import math
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

Node = TypeVar("Node", bound=Hashable)


def min_cut(
    costs: dict[Node, int],
    edges: Iterable[tuple[Node, Node]],
    sources: Iterable[Node],
    sinks: Iterable[Node],
) -> list[Node]:
    """Of equally cheap cuts, the one nearest to the sinks.

    A flow goes backwards from the sinks, through each node from its exit to its entry, by shortest
    paths (Edmonds and Karp). Once no path is left, the cut is where the search stops.
    """
    room: dict[Any, dict[Any, float]] = collections.defaultdict(dict)
    pipes: list[tuple[Any, Any, float]] = [((n, "exit"), (n, "entry"), costs[n]) for n in costs]
    pipes += [((later, "entry"), (earlier, "exit"), math.inf) for earlier, later in edges]
    pipes += [("start", (sink, "exit"), math.inf) for sink in sinks]
    pipes += [((source, "entry"), "end", math.inf) for source in sources]
    for a, b, capacity in pipes:
        room[a][b], room[b][a] = capacity, 0

    while "end" in (came_from := _search(room)):
        path, place = [], "end"
        while place != "start":
            path.append((came_from[place], place))
            place = came_from[place]
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow
    return [n for n in costs if (n, "exit") in came_from and (n, "entry") not in came_from]


def _search(room: dict[Any, dict[Any, float]]) -> dict[Any, Any]:
    came_from, queue = {"start": "start"}, collections.deque(["start"])
    while queue:
        place = queue.popleft()
        for following, left in room[place].items():
            if left > 0 and following not in came_from:
                came_from[following] = place
                queue.append(following)
    return came_from
