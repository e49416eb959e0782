"""Keeps the environment's secrets out of a report."""

from __future__ import annotations

import os
import re

SECRET_NAME = re.compile("TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|(^|_|API)KEY", re.IGNORECASE)
SHOWN_NAME = re.compile("(OMPI_)?UCC_|UCX_|NCCL_|CUDA_VISIBLE_DEVICES$|CUDA_MPS_|LD_PRELOAD$")
# Shorter values, such as "1", turn up in any text.
SHORTEST_SECRET = 6


def redact(text: str) -> str:
    secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        for line in secret.splitlines():
            if len(line) >= SHORTEST_SECRET:
                text = text.replace(line, "[redacted]")
    return text


def shown_environment() -> str:
    """The variables that bear on communication, and no others."""
    return redact(
        "\n".join(
            f"{name}={value}"
            for name, value in sorted(os.environ.items())
            if SHOWN_NAME.match(name) and not SECRET_NAME.search(name)
        )
    )
