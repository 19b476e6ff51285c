"""Dijkstra's algorithm with `heapq` and a dict. It returns a route, or None if there is none."""

import heapq

import numpy as np

import autolax


@autolax.convert
def shortest_route(lengths, start, goal):
    """`lengths[a, b]` is infinite where no road leads from `a` to `b`."""
    frontier, came_from = [(0.0, start, start)], {}
    while frontier:
        distance, town, previous = heapq.heappop(frontier)
        if town in came_from:
            continue
        came_from[town] = previous
        if town == goal:
            route = [town]
            while route[-1] != start:
                route.append(came_from[route[-1]])
            return distance, route[::-1]
        for neighbour in np.flatnonzero(np.isfinite(lengths[town])):
            heapq.heappush(frontier, (distance + lengths[town, neighbour], neighbour, town))
    return None


def main():
    lengths = np.full((6, 6), np.inf)
    for a, b, length in (0, 1, 4), (0, 2, 1), (2, 1, 2), (1, 3, 5), (2, 3, 9), (3, 4, 3):
        lengths[a, b] = lengths[b, a] = length
    for start, goal in np.array([[0, 4], [3, 2], [0, 5]]):
        found = shortest_route(lengths, start, goal)
        print(f"{start} to {goal}:", f"{found[0]} by {np.array(found[1])}" if found else "no route")
        assert found == shortest_route.__wrapped__(lengths, start, goal)


if __name__ == "__main__":
    main()
