"""An op can pass on only tensors and numbers, so a route is passed as a key: a CPU tensor that
holds the route's number, and whose storage keeps the route alive."""

import array
import itertools
import weakref

import torch

from .route import Route

_routes: weakref.WeakValueDictionary[int, Route] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _RouteKey(array.array):  # type: ignore[type-arg]
    """The storage of a route's key, which holds a reference to the route."""

    route: Route


def make_route_key(route: Route) -> torch.Tensor:
    route_key = _RouteKey("q", [next(_numbers)])
    route_key.route = _routes[route_key[0]] = route
    return torch.frombuffer(route_key, dtype=torch.int64)


def route_of(route_key: torch.Tensor) -> Route:
    route = _routes.get(int(route_key))
    if route is None:
        raise RuntimeError("the plan has been freed: only a copy of its key was kept")
    return route
