"""`heapq` on traced items. The list has to be in Python's own order, and not just be some heap."""

import heapq

from oracle import DIGITS, TEN, agrees


@agrees((DIGITS, 10), (DIGITS, 2), (DIGITS, 0), raises=IndexError)
def test_pairs_with_ties_are_pushed_and_popped(xs, n):
    heap = []
    for i in range(n):
        heapq.heappush(heap, (xs[i] // 3, -i))
    return heapq.heappop(heap), heap


@agrees((TEN, 0.0), (TEN, -9.0), (TEN, 99.0))
def test_a_filtered_list_is_made_a_heap(xs, floor):
    heap = [x for x in xs if x > floor]
    heapq.heapify(heap)
    return heap


@agrees(1.0, -1.0, 5.0)
def test_a_heap_of_static_length(x):
    heap = [0.0, 2.0]
    heapq.heappush(heap, x)
    return heapq.heapreplace(heap, 1.5), heapq.heappushpop(heap, 1.7), heap
