"""torch's own distributed_test, for the backend "gloo" on the CPU."""

import json
import multiprocessing
import os
import subprocess
import sys
import unittest
from pathlib import Path

from comparing import ON_CPU, needs

KNOWN_FAILURES = {
    "test_barrier_timeout_full_group": "The error says 'timed out', and it wants 'Timed out'.",
    "test_monitored_barrier_gloo": "A punctual rank's error names the late one, in other words.",
    "test_monitored_barrier_gloo_rank_0_timeout": "The error names the absent rank, not rank 0.",
    "test_ddp_logging_data_cpu": "DDP logs the backend's type, which torch calls 'custom'.",
}


@needs("expecttest")
def test_torchs_suite_fails_only_where_it_is_known_to(tmp_path):
    settings = {"STRETTO_TORCH": "y", "BACKEND": "gloo", "WORLD_SIZE": "3"}
    subprocess.run(
        [sys.executable, __file__],
        env={**os.environ, **ON_CPU, **settings},
        cwd=tmp_path,
        timeout=1100,
        check=True,
    )
    outcome = json.loads((tmp_path / "outcome.json").read_text())
    assert outcome["passed"] >= 80
    assert set(outcome["failed"]) <= set(KNOWN_FAILURES)


def main(names):
    from torch.testing._internal import common_utils
    from torch.testing._internal.distributed import distributed_test

    class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            # Spawned ranks would import torch again for each of 300 tests.
            self._start_processes(multiprocessing.get_context("fork").Process)

    common_utils.SEED = 0
    names = names or unittest.defaultTestLoader.getTestCaseNames(Suite)
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(map(Suite, names)))
    failed = [test._testMethodName for test, _ in result.failures + result.errors]
    passed = len(names) - len(result.skipped) - len(failed)
    Path("outcome.json").write_text(json.dumps({"passed": passed, "failed": failed}))


if __name__ == "__main__":
    main(sys.argv[1:])
