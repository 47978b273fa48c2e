"""Entropy-regularised optimal transport for a batch of problems."""

import torch
from torch import Tensor

# Asking whether all problems have converged makes the host wait for the device.
ROUNDS_BETWEEN_CHECKS = 4
_LOG_OF_ZERO = -1e30  # finite, so that a row without weight gives no NaN


@torch.no_grad()
def sinkhorn(
    cost: Tensor,
    weights: Tensor | None = None,
    *,
    sharpness: float = 10.0,
    threshold: float = 5e-5,
    max_rounds: int = 100,
) -> Tensor:
    """The plans T = diag(q) exp(-sharpness * cost) diag(p) with the given marginals (OTAT, eqs. 17-19).

    A round scales the columns to equal sums, then the rows to their weights (Cuturi, 2013). Each problem keeps
    the first plan that is within `threshold` of the one before it in Frobenius norm, so its result does not
    depend on the other problems. The work is done on logarithms, in float32 or better.

    Args:
        cost: [..., rows, columns]. It is fastest with the longer side last.
        weights: [..., rows], broadcast against `cost` and scaled to sum to 1. A row of weight 0 is padding.
            Equal by default.
        sharpness: the paper's lambda, and 1 / reg in POT.

    Returns:
        [..., rows, columns], without gradient. The transport distance is `(plan * cost).sum((-2, -1))`.
    """
    cost = cost.to(torch.promote_types(cost.dtype, torch.float32))
    weights = (torch.ones_like(cost[..., 0]) if weights is None else weights.to(cost.dtype))[..., None]
    weights = weights / weights.sum(dim=-2, keepdim=True)
    log_weights = weights.log().clamp(min=_LOG_OF_ZERO)

    log_plan = (-sharpness * cost).masked_fill_(weights == 0, _LOG_OF_ZERO)  # eq. 17
    plan = torch.full_like(log_plan, torch.inf)
    converged = torch.zeros_like(log_plan[..., :1, :1], dtype=torch.bool)
    # A CUDA graph and an exported graph run every round.
    can_ask = not (torch.compiler.is_exporting() or (cost.is_cuda and torch.cuda.is_current_stream_capturing()))
    for rounds in range(1, max_rounds + 1):
        log_shares = log_plan.log_softmax(dim=-2).log_softmax(dim=-1)  # eq. 18
        log_plan = log_shares + log_weights
        latest = log_shares.exp_().mul_(weights)  # eq. 19
        change = torch.linalg.vector_norm(latest - plan, dim=(-2, -1), keepdim=True)
        torch.where(converged, plan, latest, out=plan)
        converged |= ~(change >= threshold)  # a NaN cost will never converge
        if can_ask and rounds % ROUNDS_BETWEEN_CHECKS == 0 and converged.all():
            break
    return plan
