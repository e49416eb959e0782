from pathlib import Path

import stretto

exec(Path("1.python").read_text())
assert __import__("deep_ep").Buffer is stretto.deep_ep.Buffer
