"""The commands of a pip install. Each starts the tool of its name, which is beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    tool = Path(__file__).parents[1] / "stretto" / "bin" / Path(sys.argv[0]).name
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])
