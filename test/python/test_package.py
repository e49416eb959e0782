"""Launching, leaving, and what the user is told when the package cannot be built or loaded."""

import runpy
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from launching import SOURCE, python, torchrun

LEAVE_WITH_EVERYTHING_OPEN = """
import torch, torch.distributed as dist, stretto
dist.init_process_group("stretto")
dist.irecv(torch.empty(1), 1 - dist.get_rank()).get_future().then(print)
total = torch.ones(1)
dist.all_reduce(total)
raise SystemExit(0 if total == 2 else "a wrong sum")
"""


def test_the_comparison_runs_under_torchrun():
    result = torchrun("contrib/compare_gloo.py", "--sizes", "8", "--rounds=1", "--round-ms=1")
    assert "| `all_to_all_single` | 8 |" in result.stdout


def test_leaving_with_open_work_is_clean():
    result = torchrun("--no-python", sys.executable, "-c", LEAVE_WITH_EVERYTHING_OPEN)
    assert "Traceback" not in result.stderr


def test_a_changed_torch_is_named_with_the_cure(monkeypatch):
    import stretto._loading

    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(ImportError, match=r"(?s)torch 2\.99\.0 is installed.*--force-reinstall"):
        runpy.run_path(stretto._loading.__file__)


@pytest.mark.parametrize(
    ("version", "cure"), [(None, "pip install torch"), ("2.9.1", "pip install --upgrade torch")]
)
def test_the_build_asks_for_a_fit_torch(tmp_path, version, cure):
    if version:
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/__init__.py").touch()
        (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}")
    result = python("-S", "python/describe_torch.py", tmp_path, "1", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1
    assert cure in result.stderr


def test_the_build_names_missing_tools(tmp_path):
    result = python("setup.py", "build_ext", "-t", tmp_path, "-b", tmp_path, PATH=str(tmp_path))
    assert result.returncode == 1
    assert "apt-get install autoconf" in result.stderr


def test_the_sdist_holds_the_sources(tmp_path):
    result = python("setup.py", "egg_info", "-e", tmp_path, "sdist", "-d", tmp_path)
    assert result.returncode == 0, result.stderr
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        packed = {Path(*Path(name).parts[1:]) for name in archive.getnames()}
    makefile = (SOURCE / "Makefile.am").read_text().splitlines()
    needed = [line.split()[1] for line in makefile if line.startswith("include ")]
    needed += ["configure.ac", "autogen.sh", "m4/optional.m4", "python/csrc/module.cpp"]
    assert not {Path(name) for name in needed} - packed
