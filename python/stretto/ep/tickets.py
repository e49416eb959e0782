"""An op can pass on only tensors and numbers, so a route travels as a ticket: a CPU tensor that
holds the route's number, and whose storage keeps the route alive."""

import array
import itertools
import weakref

import torch

from .route import Route

_routes: weakref.WeakValueDictionary[int, Route] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Ticket(array.array):  # type: ignore[type-arg]
    route: Route


def make_ticket(route: Route) -> torch.Tensor:
    ticket = _Ticket("q", [next(_numbers)])
    ticket.route = _routes[ticket[0]] = route
    return torch.frombuffer(ticket, dtype=torch.int64)


def route_of(ticket: torch.Tensor) -> Route:
    route = _routes.get(int(ticket))
    if route is None:
        raise RuntimeError("the plan has been freed: only a copy of its ticket was kept")
    return route
