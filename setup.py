"""Builds the library and the extension with the project's own build, and packages them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).parent.resolve()
# Each of these Debian packages, with a program that it brings.
TOOLS = {
    "autoconf": "autoreconf",
    "automake": "automake",
    "libtool": "libtoolize",
    "make": "make",
    "pkg-config": "pkg-config",
}
LIBRARIES = ["g++", "libfmt-dev", "libhwloc-dev", "libcli11-dev", "nlohmann-json3-dev"]


def read_version() -> str:
    header = (SOURCE / "include/stretto/version.h").read_text()
    return str(re.findall(r'STRETTO_VERSION_STRING "(.+)"', header)[0])


def outside_isolation() -> dict[str, str]:
    """pip hides the installed packages from a build, but we need the very torch that will run."""
    environment = dict(os.environ)
    if "pip-build-env-" in environment.get("PYTHONPATH", ""):
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    return environment


def run(folder: Path, *command: str | Path) -> None:
    if subprocess.run(command, cwd=folder, env=outside_isolation(), check=False).returncode != 0:
        sys.exit(f"Stretto's build stopped at: {shlex.join(map(str, command))}")


class BuildWithMake(build_ext):
    def run(self) -> None:
        if self.editable_mode or self.inplace:
            sys.exit("Stretto has no editable install. Run `make python` in a build folder.")
        if missing := [package for package, tool in TOOLS.items() if not shutil.which(tool)]:
            sys.exit(
                f"Stretto's build needs {', '.join(missing)}. On Debian, run:\n"
                f"  apt-get install {' '.join(missing + LIBRARIES)}"
            )
        build = Path(self.build_temp).resolve()
        build.mkdir(parents=True, exist_ok=True)
        # A missing torch is reported before the minutes of compiling.
        run(build, sys.executable, SOURCE / "python/describe_torch.py", "python", read_version())
        self.compile(build)
        self.collect(build, Path(self.build_lib, "stretto"))

    def compile(self, build: Path) -> None:
        run(SOURCE, "sh", "autogen.sh")
        arguments = shlex.split(os.environ.get("STRETTO_CONFIGURE", ""))
        configure = os.path.relpath(SOURCE / "configure", build)
        left_out = ["--without-gtest", "--without-mpi", "--without-mpich"]
        run(build, configure, "--prefix=/stretto", *left_out, *arguments)
        jobs = os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0)))
        run(build, "make", f"-j{jobs}", "all")
        run(build, "make", f"-j{jobs}", "python-extension", f"PYTHON={sys.executable}")
        shutil.rmtree(build / "stage", ignore_errors=True)
        run(build, "make", "install-strip", f"DESTDIR={build / 'stage'}")

    def collect(self, build: Path, package: Path) -> None:
        # A wheel holds no links, so the library goes in once, under the name that is loaded.
        # C programs cannot link with that. The headers stay, for `stretto-run --add-mpi`.
        unused = shutil.ignore_patterns("libucc.so", "libucc.so.1.*", "pkgconfig", "cmake")
        shutil.copytree(build / "stage/stretto", package, ignore=unused, dirs_exist_ok=True)
        shutil.copy(build / "python/stretto/_built.py", package)
        shutil.copy(SOURCE / "python/stretto_autoload.pth", package.parent)
        run(build, "strip", "-o", (package / "_C.so").resolve(), "python/stretto/_C.so")


# contrib/wheel makes a wheel for each torch, which installers must be able to tell apart.
pinned_torch = os.environ.get("STRETTO_PIN_TORCH")

setup(
    version=read_version() + (f"+torch{pinned_torch.replace('+', '.')}" if pinned_torch else ""),
    install_requires=[f"torch=={pinned_torch}" if pinned_torch else "torch>=2.11"],
    ext_modules=[Extension("stretto._C", sources=[])],
    cmdclass={"build_ext": BuildWithMake},
)
