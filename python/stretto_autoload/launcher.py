"""The command stretto-run of a pip install, which starts the script beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    script = Path(__file__).parents[1] / "stretto" / "bin" / "stretto-run"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(script, [str(script), *sys.argv[1:]])
