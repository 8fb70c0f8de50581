"""Running NumPy work, which releases the interpreter's lock, on several cores."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")

_MOST_THREADS = 4
_FEWEST_ITEMS = 8


def in_threads(work: Callable[[Item], None], items: Sequence[Item]) -> None:
    """Call `work` on each item, in any order. A few items are not worth a thread."""
    if len(items) < _FEWEST_ITEMS:
        for item in items:
            work(item)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(work, items))
