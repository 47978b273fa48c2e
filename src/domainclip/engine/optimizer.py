"""The optimiser, and its learning rate as a pure function of the epoch."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from yacs.config import CfgNode

from domainclip.errors import DomainClipError, require


def build_optimizer(parameters: Sequence[nn.Parameter], options: CfgNode) -> torch.optim.Optimizer:
    common = {"lr": options.LR, "weight_decay": options.WEIGHT_DECAY}
    try:
        if options.NAME == "sgd":
            momentum = {"dampening": options.SGD_DAMPNING, "nesterov": options.SGD_NESTEROV}
            return torch.optim.SGD(parameters, momentum=options.MOMENTUM, **momentum, **common)
        adam = torch.optim.AdamW if options.NAME == "adamw" else torch.optim.Adam
        return adam(parameters, betas=(options.ADAM_BETA1, options.ADAM_BETA2), **common)
    except ValueError as error:
        raise DomainClipError(f"A setting under OPTIM is out of range: {error}") from error


def learning_rate(options: CfgNode, epoch: int) -> float:
    """Dassl's schedule. The decay starts after the warm-up but spans MAX_EPOCH, so it is cut short."""
    if epoch < options.WARMUP_EPOCH:
        if options.WARMUP_TYPE == "constant":
            return options.WARMUP_CONS_LR
        return options.LR * epoch / options.WARMUP_EPOCH if epoch else options.WARMUP_MIN_LR
    epoch -= max(options.WARMUP_EPOCH, 0)
    if options.LR_SCHEDULER == "cosine":
        return options.LR * (1 + math.cos(math.pi * epoch / options.MAX_EPOCH)) / 2
    steps = options.STEPSIZE
    require({type(step) for step in steps} == {int}, f"OPTIM.STEPSIZE is {steps}, but must list epochs.")
    if options.LR_SCHEDULER == "multi_step":
        return options.LR * options.GAMMA ** sum(0 <= milestone <= epoch for milestone in steps)
    return options.LR * options.GAMMA ** (epoch // steps[-1] if steps[-1] > 0 else 0)
