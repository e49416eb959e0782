"""Expert parallelism: send each token to the ranks of its experts, and bring the results back.

plan = ep.plan(topk_idx, num_experts)
rows = ep.dispatch(x, plan).rows
with stretto.memory_pool():
    rows = experts(rows, plan.expert_offsets)
y = ep.combine(rows, plan, topk_weights)
"""

from .exchange import combine, dispatch, dispatch_fp8
from .planning import Plan, plan
from .queues import CapacityError
from .route import Received

__all__ = ["CapacityError", "Plan", "Received", "combine", "dispatch", "dispatch_fp8", "plan"]
