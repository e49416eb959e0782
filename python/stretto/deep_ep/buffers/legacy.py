"""DeepEP's first interface, where V2 keeps it."""

from ..buffer import Buffer
from ..config import Config

__all__ = ["Buffer", "Config"]
