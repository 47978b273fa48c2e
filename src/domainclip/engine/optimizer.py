"""The optimiser, and its learning rate as a pure function of the step."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from yacs.config import CfgNode

from domainclip.errors import DomainClipError, require


def build_optimizer(parameters: Sequence[nn.Parameter], options: CfgNode) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": parameters}]
    if not options.DECAY_VECTORS:
        matrices, vectors = ([p for p in parameters if (p.ndim > 1) == is_matrix] for is_matrix in (True, False))
        groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    common = {"lr": options.LR, "weight_decay": options.WEIGHT_DECAY}
    try:
        if options.NAME == "sgd":
            momentum = {"dampening": options.SGD_DAMPNING, "nesterov": options.SGD_NESTEROV}
            return torch.optim.SGD(groups, momentum=options.MOMENTUM, **momentum, **common)
        adam = torch.optim.AdamW if options.NAME == "adamw" else torch.optim.Adam
        return adam(groups, betas=(options.ADAM_BETA1, options.ADAM_BETA2), eps=options.ADAM_EPS, **common)
    except ValueError as error:
        raise DomainClipError(f"A setting under OPTIM is out of range: {error}") from error


def restart_step(options: CfgNode, total_steps: int) -> int:
    """The step at which the schedule starts again. Without a restart, it lies past the last one."""
    return round(options.RESTART_AT * total_steps) if options.RESTART_AT else total_steps


def learning_rate(options: CfgNode, step: int, steps_per_epoch: int, total_steps: int) -> float:
    restart = restart_step(options, total_steps)
    if restart < total_steps and step >= restart:
        return _scheduled(options, step - restart, steps_per_epoch, total_steps - restart)
    return _scheduled(options, step, steps_per_epoch, restart)


def _scheduled(options: CfgNode, step: int, steps_per_epoch: int, total_steps: int) -> float:
    epoch, warm_up = step // steps_per_epoch, max(options.WARMUP_EPOCH, 0)
    if epoch < warm_up:
        if options.WARMUP_TYPE == "constant":
            return options.WARMUP_CONS_LR
        return options.LR * epoch / warm_up if epoch else options.WARMUP_MIN_LR
    if options.LR_SCHEDULER == "cosine_per_step":
        start = warm_up * steps_per_epoch
        return _cosine(options, (step - start) / (total_steps - start))
    epoch -= warm_up
    if options.LR_SCHEDULER == "cosine":  # as in Dassl, it starts after the warm-up but spans all epochs
        return _cosine(options, epoch / math.ceil(total_steps / steps_per_epoch))
    steps = options.STEPSIZE
    require({type(step) for step in steps} == {int}, f"OPTIM.STEPSIZE is {steps}, but must list epochs.")
    if options.LR_SCHEDULER == "multi_step":
        return options.LR * options.GAMMA ** sum(0 <= milestone <= epoch for milestone in steps)
    return options.LR * options.GAMMA ** (epoch // steps[-1] if steps[-1] > 0 else 0)


def _cosine(options: CfgNode, progress: float) -> float:
    return options.MIN_LR + (options.LR - options.MIN_LR) * (1 + math.cos(math.pi * progress)) / 2
