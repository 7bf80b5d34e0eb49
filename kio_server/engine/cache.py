"""Things that are costly to make, kept within a budget of bytes and shared among threads."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from kio_client._locks import ForkSafeLock


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_T = TypeVar("_T", bound=Sized)

lookups: Counter[tuple[str, str]] = Counter()
"""How often each cache, by name, had a "hit" or a "miss" in this process."""


class Cache(Generic[_T]):
    """Drops the least recently used. Callers that want one key wait for one maker, and for no other."""

    def __init__(self, name: str, budget: int) -> None:
        self._name = name
        self._budget = budget
        self._items: OrderedDict[Hashable, _T] = OrderedDict()
        self._making: WeakValueDictionary[Hashable, ForkSafeLock] = WeakValueDictionary()
        self._lock = ForkSafeLock()

    def get(
        self,
        key: Hashable,
        make: Callable[[], _T],
        usable: Callable[[_T], bool] = lambda _: True,
        worth_keeping: Callable[[_T], bool] = lambda _: True,
    ) -> _T:
        item = self._recent(key)
        if item is None or not usable(item):
            with self._lock:
                making = self._making.setdefault(key, ForkSafeLock())
            with making:
                latest = self._recent(key)
                if latest is None or latest is item or not usable(latest):
                    lookups[self._name, "miss"] += 1
                    made = make()
                    return self._keep(key, made) if worth_keeping(made) else made
                item = latest
        lookups[self._name, "hit"] += 1
        return item

    def trim(self) -> None:
        """For after an item has grown."""
        with self._lock:
            excess = sum(item.nbytes for item in self._items.values()) - self._budget
            while excess > 0:
                excess -= self._items.popitem(last=False)[1].nbytes

    def _recent(self, key: Hashable) -> _T | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def _keep(self, key: Hashable, item: _T) -> _T:
        with self._lock:
            self._items.pop(key, None)
            if item.nbytes <= self._budget:
                self._items[key] = item
        self.trim()
        return item
