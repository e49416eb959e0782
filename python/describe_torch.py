"""Usage: describe_torch.py FOLDER VERSION [cuda]

Writes what a build needs to know about this interpreter's torch into FOLDER: files of compiler
arguments, the module that records the versions, and the source that takes in the code for GPU
memory if the library has CUDA and torch has too. Those that would not change are left alone, so
that make rebuilds only after torch has changed.
"""

import importlib.util
import runpy
import shlex
import sys
import sysconfig
from pathlib import Path

OLDEST_TORCH = (2, 11)


def find_torch() -> tuple[Path, str]:
    """Returns torch's folder and version, without the seconds that importing it takes."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(
            f"Stretto is built against the installed torch, and {sys.executable} has none. Run:\n"
            "  pip install torch\n"
            "If it is installed, give your installer the option --no-build-isolation."
        )
    folder = Path(spec.origin).parent
    version: str = runpy.run_path(str(folder / "version.py"))["__version__"]
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST_TORCH:
        sys.exit(f"torch {version} is too old for Stretto. Run:\n  pip install --upgrade torch")
    return folder, version


def find_python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        sys.exit(f"{folder} lacks Python.h. On Debian, run:\n  apt-get install python3-dev")
    return folder


def update(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def write_entry_point(folder: Path, version: str) -> None:
    """Lets torch find a package that is only on PYTHONPATH. pyproject.toml does so for a wheel."""
    info = folder / "stretto.dist-info"
    update(info / "METADATA", f"Name: stretto\nVersion: {version}\n")
    update(info / "entry_points.txt", "[torch.backends]\nstretto = stretto_autoload:load\n")


def main(folder: Path, version: str, library_has_cuda: bool) -> None:
    torch, torch_version = find_torch()
    # conda keeps pybind11 in the environment's own folder.
    headers = [torch / "include", find_python_headers(), Path(sys.prefix, "include")]
    update(folder / "compile_flags", shlex.join(f"-isystem{path}" for path in headers))
    update(folder / "link_flags", shlex.quote(f"-L{torch / 'lib'}"))
    has_cuda = library_has_cuda and (torch / "lib" / "libc10_cuda.so").exists()
    sources = ["cache_watch", "graph_pools", "pools"] if has_cuda else ["absent"]
    update(folder / "gpu_memory.cpp", "".join(f'#include "gpu/{name}.cpp"\n' for name in sources))
    update(folder / "gpu_link_flags", "-lc10_cuda -ltorch_cuda" if has_cuda else "")
    write_entry_point(folder, version)
    update(
        folder / "stretto" / "_built.py",
        f"torch_version = {torch_version!r}\nversion = {version!r}\n",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] == ["cuda"])
