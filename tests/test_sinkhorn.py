from itertools import pairwise

import numpy as np
import ot
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F

from domainclip.ot import sinkhorn


def problems(seed, pairs=6, rows=9, columns=196):
    """Cosine costs as OTAT has them, for prompts of different lengths."""
    torch.manual_seed(seed)
    text, patches = (F.normalize(torch.randn(pairs, count, 64), dim=-1) for count in (rows, columns))
    lengths = torch.randint(1, rows + 1, (pairs,))
    return 1 - text @ patches.mT, torch.arange(rows) < lengths[:, None]


def reference(cost, sharpness):
    uniform = (np.full(count, 1 / count) for count in cost.shape)
    plan = ot.sinkhorn(*uniform, cost.double().numpy(), 1 / sharpness, "sinkhorn_log", numItermax=20_000, stopThr=1e-10)
    return torch.from_numpy(plan).float()


@given(seed=st.integers(0, 1000))
@example(seed=429)  # slow to converge
def test_plans_and_distances_match_pot(seed):
    costs, is_token = problems(seed, pairs=3)
    plans = sinkhorn(costs, is_token)
    for cost, plan, rows in zip(costs, plans, is_token, strict=True):
        expected = reference(cost[rows], 10)
        torch.testing.assert_close(plan[rows], expected, atol=1e-5, rtol=0)
        assert float((plan * cost).sum()) == pytest.approx(float((expected * cost[rows]).sum()), abs=1e-5)
        assert not plan[~rows].any()


@given(seed=st.integers(0, 1000), rows=st.integers(1, 12), columns=st.integers(1, 50))
def test_marginals_hold(seed, rows, columns):
    cost, is_token = problems(seed, rows=rows, columns=columns)
    weights = is_token * (0.2 + torch.rand(is_token.shape))
    plan = sinkhorn(cost, weights, threshold=1e-7, max_rounds=500)
    torch.testing.assert_close(plan.sum(-1), weights / weights.sum(-1, keepdim=True), atol=1e-6, rtol=0)
    torch.testing.assert_close(plan.sum(-2), torch.full((6, columns), 1 / columns), atol=1e-5, rtol=0)


@given(seed=st.integers(0, 1000))
def test_a_problem_stops_whatever_the_others_do(seed):
    cost, is_token = problems(seed)
    cost[1:] *= 30  # these take many more rounds
    alone = sinkhorn(cost[0, is_token[0]], threshold=1e-3)
    torch.testing.assert_close(sinkhorn(cost, is_token, threshold=1e-3)[0, is_token[0]], alone, atol=1e-8, rtol=1e-5)


def test_the_stopping_rule_and_the_cap_are_the_papers():
    cost = 5 * problems(0)[0][0].double()
    kernel, q, plans = torch.exp(-10 * cost), torch.ones(9).double(), []
    for _ in range(100):  # eqs. 18 and 19 as printed
        p = (1 / 196) / (kernel.T @ q)
        q = (1 / 9) / (kernel @ p)
        plans.append(q[:, None] * kernel * p)
    stopped = next(plan for before, plan in pairwise(plans) if (plan - before).norm() < 5e-5)
    torch.testing.assert_close(sinkhorn(cost), stopped, atol=1e-12, rtol=0)
    torch.testing.assert_close(sinkhorn(cost, threshold=0, max_rounds=3), plans[2], atol=1e-12, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("sharpness", [10, 1e3, 1e6])
def test_stable_in_any_precision_and_for_large_lambda(dtype, sharpness):
    cost, is_token = problems(0)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        plan = sinkhorn(cost.to(dtype), is_token, sharpness=sharpness)
    assert torch.equal(plan, sinkhorn(cost.to(dtype).float(), is_token, sharpness=sharpness))
    torch.testing.assert_close(plan.sum(-1), is_token / is_token.sum(-1, keepdim=True), atol=1e-5, rtol=0)


def test_matches_pot_where_the_kernel_underflows():
    cost = problems(0, rows=4, columns=7)[0][0]
    assert not torch.exp(-200 * cost).any()
    plan = sinkhorn(cost, sharpness=200, threshold=0, max_rounds=1000)
    torch.testing.assert_close(plan, reference(cost, 200), atol=1e-5, rtol=0)


def test_the_host_does_not_wait_in_every_round():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        sinkhorn(*problems(0), threshold=0)
    assert sum(event.name == "aten::is_nonzero" for event in profile.events()) == 100 // 4
