"""Stretto for PyTorch. Importing it registers the process-group backend "stretto"."""

from stretto import _loading  # noqa: F401 - It must come before anything that needs the extension.
from stretto._backend import history
from stretto._backend import register as _register
from stretto._built import version as __version__

__all__ = ["__version__", "history"]

_register()
