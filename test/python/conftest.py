"""Runs a test that is marked `ranks` on every rank of a world, once for each size and device.

    @pytest.mark.ranks(2, 4)  # Also devices=["cpu"], and nodes="0011" for two pretended nodes.
    def test_something(world, other_parameter): ...

With outliving=True they outlive failures on a GPU. The processes are shared between tests.
One that breaks its world starts its own `rig.Ranks`.
"""

import pytest
import torch

from rig import OUTLIVING, Ranks

USUAL_PROCESSES = 4


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], help="run only the tests of this device")


def on_device(device, *values, **keywords):
    absent = device == "cuda" and not torch.cuda.is_available()
    marks = pytest.mark.skipif(absent, reason="this machine has no GPU that torch can use")
    return pytest.param(*values, marks=marks, **keywords)


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("ranks"):
        kind = marker.kwargs.get("nodes", ""), marker.kwargs.get("outliving", False)
        worlds = [
            on_device(device, (kind, size, device), id=f"{size}-{device}")
            for device in marker.kwargs.get("devices", ["cpu", "cuda"])
            for size in marker.args
        ]
        metafunc.parametrize("world", worlds)
    elif metafunc.definition.get_closest_marker("gpu_only"):
        metafunc.fixturenames.append("device")
        metafunc.parametrize("device", [on_device("cuda", "cuda")])
    elif "device" in metafunc.fixturenames:
        metafunc.parametrize("device", [on_device(name, name) for name in ["cpu", "cuda"]])


def world_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("world", (("", False), 0, parameters.get("device", "cpu")))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Puts tests of one world together, so that it is formed once."""
    wanted = config.getoption("device")
    items[:] = sorted((item for item in items if wanted in (None, world_of(item)[2])), key=world_of)


class SharedRanks:
    def __init__(self):
        self._ranks = None
        self._kind = None

    def world(self, kind, size):
        nodes, outliving = kind
        if self._ranks is None or kind != self._kind or size > len(self._ranks.processes):
            self.close()
            count = len(nodes) or max(size, USUAL_PROCESSES)
            self._ranks = Ranks(count, nodes, OUTLIVING if outliving else None)
            self._kind = kind
        if self._ranks.size != size:
            self._ranks.form_world(size)
        return self._ranks

    def close(self):
        if self._ranks is not None:
            self._ranks.close()
        self._ranks = None


shared = SharedRanks()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("gpu_only"):
        shared.close()
    if not pyfuncitem.get_closest_marker("ranks"):
        return None
    keywords = dict(pyfuncitem.callspec.params)
    kind, size, device = keywords.pop("world")
    try:
        shared.world(kind, size).run(pyfuncitem.obj, device, **keywords)
    except AssertionError as error:
        shared.close()
        failure = str(error)
    else:
        return True
    pytest.fail(failure, pytrace=False)


def pytest_sessionfinish():
    shared.close()
