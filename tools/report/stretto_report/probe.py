"""Prints the devices that a rank sees, as a JSON object for each kind.

It is a process of its own, because a driver may hang or crash.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import sys
from pathlib import Path

PORT_ACTIVE = 4


def find_gpus() -> dict[str, object]:
    cuda = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    if cuda.cuInit(0) == 0:
        cuda.cuDeviceGetCount(ctypes.byref(count))
    gpus = {}
    for device in range(count.value):
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceGetUuid_v2(uuid, device)
        gpus[uuid.raw.hex()] = name.value.decode()
    return {"gpus": gpus}


def find_nics() -> dict[str, object]:
    verbs = ctypes.CDLL("libibverbs.so.1")
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    verbs.ibv_open_device.restype = ctypes.c_void_p
    count = ctypes.c_int()
    devices = verbs.ibv_get_device_list(ctypes.byref(count))
    active = []
    for index in range(count.value):
        device = ctypes.c_void_p(devices[index])
        if context := ctypes.c_void_p(verbs.ibv_open_device(device)):
            attributes = (ctypes.c_int * 32)()  # The first is the port's state.
            for port in (1, 2):
                status = verbs.ibv_query_port(context, port, attributes)
                if status == 0 and attributes[0] == PORT_ACTIVE:
                    active.append(f"{verbs.ibv_get_device_name(device).decode()}:{port}")
            verbs.ibv_close_device(context)
    return {"nics": sorted(active)}


def find_nccl() -> dict[str, object]:
    """The folder to add to the library path, which is empty if the loader finds NCCL itself."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libnccl.so.2")
        return {"nccl": ""}
    wheels = [Path(folder, "nvidia/nccl/lib") for folder in sys.path]
    return {"nccl": next((str(folder) for folder in wheels if folder.is_dir()), None)}


if __name__ == "__main__":
    for find in (find_gpus, find_nics, find_nccl):
        with contextlib.suppress(OSError):  # The library is not installed.
            print(json.dumps(find()), flush=True)
