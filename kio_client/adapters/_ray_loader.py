"""A loader whose batches are made in Ray actors.

The position in the epoch stays with the trainer. An actor is told which utterances to read and keeps no
state, so a new actor makes the same batch as one that died.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Generator
from itertools import cycle, islice
from typing import Any, NamedTuple

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayTaskError

from kio_client.core.arguments import whole
from kio_client.core.errors import KioError, UnavailableError
from kio_client.training import Loader, Minibatch
from kio_client.training._batch_maker import BatchMaker
from kio_client.training._loader import Delivery, delivery_of
from kio_client.training._schedule import Pass, Step

_THREADS = 2
"""Of each actor, so that it computes one batch while it waits for the data of the next."""
_ATTEMPTS = 4
"""How many actors may die over one batch. A batch that needs too much memory would kill them without end."""


class RayLoader(Loader):
    """The batches of `loader`, made in so many Ray actors. It shares its position and state with `loader`.

    The other arguments are Ray's options for an actor, such as `num_cpus` (by default 1), `resources` and
    `runtime_env`. The actors start with the first loop. One that dies is replaced; a loop raises
    UnavailableError if that keeps happening over one batch.
    """

    def __init__(self, loader: Loader, actors: int, **actor_options: Any) -> None:
        given = delivery_of(loader)
        super().__init__(given.schedule, given.maker, given.prefetch, given.dropped)
        self._delivery: _ActorDelivery = _ActorDelivery(given, whole("actors", actors, 1), actor_options)

    def close(self) -> None:
        """Ends the actors, as dropping the loader does. A later loop starts new ones."""
        self._delivery.end_actors()


class _BatchActor:
    def __init__(self, maker: BatchMaker) -> None:
        self._maker = maker

    def make(self, step: Step) -> Minibatch:
        return self._maker(step)


class _Order(NamedTuple):
    """A batch that an actor was asked for."""

    step: Step
    place: int
    actor: Any
    batch: Any
    """Ray's reference to it."""


class _ActorDelivery(Delivery):
    def __init__(self, given: Delivery, actors: int, options: dict[str, Any]) -> None:
        super().__init__(given.schedule, given.maker, max(given.prefetch, _THREADS * actors), given.dropped)
        self._options = {"num_cpus": 1, "max_concurrency": _THREADS, **options}
        self._actors: list[Any] = [None] * actors

    def prefetched(self, steps: Pass) -> Generator[Minibatch, None, None]:
        orders = map(self._order, steps, cycle(range(len(self._actors))))
        pending = deque(islice(orders, self.prefetch))
        while pending:
            batch = self._receive(pending.popleft())
            pending.extend(islice(orders, 1))
            yield batch

    def end_actors(self) -> None:
        for actor in filter(None, self._actors):
            ray.kill(actor)
        self._actors = [None] * len(self._actors)

    def _order(self, step: Step, place: int) -> _Order:
        if self._actors[place] is None:
            self._actors[place] = ray.remote(_BatchActor).options(**self._options).remote(self.maker)
        actor = self._actors[place]
        return _Order(step, place, actor, actor.make.remote(step))

    def _receive(self, order: _Order, attempts: int = _ATTEMPTS) -> Minibatch:
        try:
            # Arrays in Ray's store are read-only, and the caller owns a batch.
            batch: Minibatch = copy.deepcopy(ray.get(order.batch))
        except (RayActorError, ObjectLostError) as error:
            if self._actors[order.place] is order.actor:
                self._actors[order.place] = None
            if attempts == 1:
                raise UnavailableError(
                    f"{_ATTEMPTS} Ray actors died over one batch. The last: {error}"
                ) from error
            return self._receive(self._order(order.step, order.place), attempts - 1)
        except RayTaskError as error:
            if isinstance(error.cause, KioError):
                raise error.cause from None
            raise
        return batch
