"""The scoring loop. Numba compiles this source for the builder, and Cython for the server.

`sums` has a float32 for each item: 0 until a neighbour adds to it, and below 0 if it is barred.
A rank is one integer that sorts as a list does: by the score, cut to five digits, then by item.
"""

from typing import Any

BARRED = -1e38
LEAST_BLEND = 1e-6  # even with no blend, this much popularity orders the items that pad a list
LAST_ITEM = 0xFFFF_FFFF


def add_row(
    sums: Any, touched: Any, found: int, items: Any, scores: Any, count: int, weight: float
) -> int:
    """Add one item's neighbours, whose scores are positive. `touched` lists each sum once."""
    for place in range(count):
        item = items[place]
        before = sums[item]
        sums[item] = weight * scores[place]  # stored first, so that plain Python rounds it too
        sums[item] += before
        touched[found] = item
        found += before == 0  # a branch here would often be mispredicted
    return found


def highest(sums: Any, touched: Any, found: int) -> float:
    best = other = 1e-16  # two, so that neither comparison waits for the one before
    for at in range(found // 2):
        best, other = max(best, sums[touched[at]]), max(other, sums[touched[found - 1 - at]])
    return max(best, other, sums[touched[found // 2]] if found else best)


def offer_scored(
    heap: Any,
    size: int,
    sums: Any,
    touched: Any,
    found: int,
    unit: float,
    prior: Any,
    blend: float,
    groups: Any,
    has_groups: bool,
) -> None:
    """Start a heap of the `size` best ranks, from the items that have a sum."""
    for at in range(size):
        heap[at] = 0
    floor = 0.0
    for at in range(found):
        item = touched[at]
        score = sums[item] * unit
        if score + blend >= floor:
            score += blend * prior[item]
            if score >= floor:
                _offer(heap, size, _rank(score, item), groups, has_groups)
                floor = 0.9999 * score_of(heap[0])


def offer_padding(
    heap: Any,
    size: int,
    sums: Any,
    ranking: Any,
    count: int,
    prior: Any,
    blend: float,
    groups: Any,
    has_groups: bool,
) -> None:
    """Go on with the items that have only their popularity, best first."""
    floor = 0.9999 * score_of(heap[0])
    for at in range(count):
        item = ranking[at]
        if blend * prior[item] < floor:
            break
        if sums[item] == 0:
            rank = _rank(blend * prior[item], item)
            if rank < heap[0]:
                break
            _offer(heap, size, rank, groups, has_groups)


def in_order(heap: Any, size: int) -> int:
    """Sort the heap, best first, and say how many ranks it has."""
    count = 0
    for at in range(size - 1, -1, -1):
        least = heap[0]
        _sink(heap, at, 0, heap[at])
        heap[at] = least
        count += least > 0
    return count


def item_of(rank: int) -> int:
    return LAST_ITEM - (rank & LAST_ITEM)


def digits_of(rank: int) -> int:
    return (rank >> 32) & 0x1_FFFF


def decimals_of(rank: int) -> int:
    return 64 - (rank >> 49)


def score_of(rank: int) -> float:
    scale = 1.0
    for _ in range(decimals_of(rank) if rank else 0):
        scale *= 10
    return digits_of(rank) / scale


def _rank(score: float, item: int) -> int:
    decimals, scale = 0, 1.0
    while score * scale < 9_999.95 and decimals < 60:
        decimals += 1
        scale *= 10
    digits = int(min(99_999.0, score * scale + 0.5))
    return (64 - decimals) << 49 | digits << 32 | (LAST_ITEM - item)


def _offer(heap: Any, size: int, rank: int, groups: Any, has_groups: bool) -> None:
    rival = 0  # the least, or the variant that is in already
    if has_groups and rank > heap[0]:
        group = groups[item_of(rank)]
        for at in range(size):
            if heap[at] and groups[item_of(heap[at])] == group:
                rival = at
    if rank > heap[rival]:
        _sink(heap, size, rival, rank)


def _sink(heap: Any, size: int, at: int, rank: int) -> None:
    child = 2 * at + 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if heap[child] >= rank:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = rank
