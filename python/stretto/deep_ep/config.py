"""The tuning record of the normal mode."""

from dataclasses import dataclass


@dataclass
class Config:
    """DeepEP's kernel settings. Only `num_sms` has an effect: Stretto has no such queues."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Zero: the library sizes its own memory."""
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Zero: the library sizes its own memory."""
        return 0
