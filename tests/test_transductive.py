"""The refinement of a batch, on clusters that a weak classifier half understands."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from domainclip.transductive import margin, refine


def batch(sizes, seed):
    """The logits come from one example of each class."""
    torch.manual_seed(seed)
    centres, labels = torch.randn(len(sizes), 64), torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    features, examples = (own + 1.5 * torch.randn_like(own) for own in (centres[labels], centres))
    return 20 * F.normalize(features) @ F.normalize(examples).T, features, labels


@pytest.mark.parametrize(
    ("sizes", "least_gain"),
    [
        ([40] * 10, 10),
        ([60, 6] * 5, 0),
        ([6, 8, 10, 13, 17, 22, 28, 36, 46, 60], 0),
        ([50, 0] * 5, 0),
        ([200, *[4] * 9], 0),
    ],
)
def test_it_helps_a_balanced_batch_and_harms_no_other(sizes, least_gain):
    gains = []
    for seed in range(5):
        logits, features, labels = batch(sizes, seed)
        before, after = ((own.argmax(dim=1) == labels).float().mean() for own in (logits, refine(logits, features)))
        gains.append(100 * (after - before))
    assert sum(gains) / 5 > least_gain


@given(seed=st.integers(0, 1000))
def test_the_order_of_the_images_does_not_matter(seed):
    logits, features, _ = batch([10, 12, 30], seed)
    order = torch.randperm(len(logits))
    torch.testing.assert_close(
        refine(logits[order], features[order]), refine(logits, features)[order], atol=0.02, rtol=0
    )


def test_copies_of_one_image_keep_their_class():
    logits, features, _ = batch([1, 0, 0], 0)
    refined = refine(logits.expand(30, -1), features.expand(30, -1))
    assert refined.isfinite().all()
    assert (refined.argmax(dim=1) == logits.argmax()).all()


def test_a_handful_is_left_alone():
    logits, features, _ = batch([3] * 3, 0)
    assert refine(logits, features).equal(logits)


@pytest.mark.parametrize("certainty", [0.1, 3])
def test_the_model_stays_as_certain_as_it_was(certainty):
    logits, features, _ = batch([30] * 3, 0)
    torch.testing.assert_close(margin(refine(certainty * logits, features)), certainty * margin(logits))


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_are_absent_get_no_images_from_a_confident_model(seed):
    torch.manual_seed(seed)
    labels = torch.arange(160) % 10
    members = F.one_hot(labels, 19).float()
    logits, features = members + 0.1 * torch.randn(160, 19), members + 0.1 * torch.randn(160, 19)
    assert refine(logits, features).argmax(dim=1).equal(labels)
