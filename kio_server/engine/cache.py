"""Things that are costly to make, kept within a budget of bytes and shared among threads."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from kio_client.core.forks import ForkSafeLock


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_T = TypeVar("_T", bound=Sized)

lookups: Counter[tuple[str, str]] = Counter()
"""How often each cache, by name, had a "hit" or a "miss" in this process."""


class Cache(Generic[_T]):
    """Drops the least recently used. Callers that want one key wait for one maker, and for no other."""

    def __init__(self, name: str, budget: int, on_room: Callable[[int], None] = lambda _: None) -> None:
        """`on_room` is told how much of the budget is free, whenever that changes."""
        self._name = name
        self._on_room = on_room
        self._budget = budget
        self._items: OrderedDict[Hashable, _T] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._used = 0
        self._making: WeakValueDictionary[Hashable, ForkSafeLock] = WeakValueDictionary()
        self._lock = ForkSafeLock()

    def get(
        self,
        key: Hashable,
        make: Callable[[], _T],
        usable: Callable[[_T], bool] = lambda _: True,
        worth_keeping: Callable[[_T], bool] = lambda _: True,
    ) -> _T:
        item = self.peek(key)
        if item is None or not usable(item):
            with self._lock:
                making = self._making.setdefault(key, ForkSafeLock())
            with making:
                latest = self.peek(key)
                if latest is None or latest is item or not usable(latest):
                    lookups[self._name, "miss"] += 1
                    made = make()
                    return self._keep(key, made) if worth_keeping(made) else made
                item = latest
        lookups[self._name, "hit"] += 1
        return item

    def weigh(self, key: Hashable) -> None:
        """For after an item has grown. One that cannot fit goes, and pushes no other out."""
        with self._lock:
            if key in self._items:
                size = self._items[key].nbytes
                self._used += size - self._sizes.get(key, 0)
                self._sizes[key] = size
                if size > self._budget:
                    self._items.move_to_end(key, last=False)
            self._trim()

    def set_budget(self, budget: int) -> None:
        with self._lock:
            self._budget = budget
            self._trim()

    def peek(self, key: Hashable) -> _T | None:
        """The item if it is there. It waits for no maker."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def _trim(self) -> None:
        while self._used > self._budget:
            self._used -= self._sizes.pop(self._items.popitem(last=False)[0], 0)
        self._on_room(self._budget - self._used)

    def _keep(self, key: Hashable, item: _T) -> _T:
        with self._lock:
            self._items[key] = item
            self._items.move_to_end(key)
        self.weigh(key)
        return item
