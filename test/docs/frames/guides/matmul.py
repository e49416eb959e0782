import inspect
from collections import defaultdict
from pathlib import Path
from unittest import mock

import stretto

# The call needs a GPU, so only its name and arguments are checked.
signature = inspect.signature(stretto.scaled_matmul_reduce_scatter)
with mock.patch.object(stretto, "scaled_matmul_reduce_scatter", signature.bind):
    names = defaultdict(mock.Mock, stretto=stretto)
    exec(Path("1.python").read_text(), {}, names)
assert "sum" in names["out"].args
