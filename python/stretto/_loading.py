"""Loads the extension, or says why it cannot be loaded and what to run."""

import importlib

import torch

from stretto import _built

_REBUILD = (
    "Install it again, with SOURCE being the wheel for this torch, or Stretto's git URL, sdist or "
    "folder:\n"
    "  pip install --force-reinstall --no-deps --no-cache-dir SOURCE"
)

# torch's C++ interface changes with every release, so a mismatch could crash instead of failing.
if torch.__version__ != _built.torch_version:
    raise ImportError(
        f"stretto was built for torch {_built.torch_version}, "
        f"but torch {torch.__version__} is installed. {_REBUILD}"
    )

try:
    importlib.import_module("stretto._C")
except ImportError as error:
    raise ImportError(
        f"stretto's extension does not load: {error}\n"
        "A build from source needs {fmt} and hwloc, as they were where it was built. On Debian:\n"
        f"  apt-get install libfmt-dev libhwloc-dev\nIf that does not help: {_REBUILD}"
    ) from error
