"""The folds, the interval, the temperature and the other figures, on numbers alone."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from domainclip.data.folds import MOST_FOLDS, folds
from domainclip.engine import metrics
from domainclip.engine.trust import Trust, familiarity_limit, fitted_temperature

images = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), min_size=2, max_size=60)


@given(images, st.integers(0, 9))
def test_a_fold_keeps_families_whole_and_scores_only_classes_that_it_trains_on(images, seed):
    labels, families = zip(*images, strict=True)
    found = folds(labels, families, seed)
    for fold in found:
        kept = set(range(len(images))) - set(fold.held_out)
        assert not {families[at] for at in kept} & {families[at] for at in fold.held_out}
        assert fold.scored == [at for at in fold.held_out if labels[at] in {labels[other] for other in kept}]
    held_out = [at for fold in found for at in fold.held_out]
    assert len(held_out) == len(set(held_out))


@given(st.integers(2, 7), st.integers(2, 20), st.integers(0, 9))
def test_equal_classes_are_spread_evenly_and_every_image_is_scored(classes, shots, seed):
    labels = [label for label in range(classes) for _ in range(shots)]
    found = folds(labels, range(len(labels)), seed)
    assert len(found) == min(shots, MOST_FOLDS)
    assert sorted(at for fold in found for at in fold.scored) == list(range(len(labels)))
    for fold in found:
        counts = Counter(labels[at] for at in fold.held_out)
        assert {counts[label] for label in range(classes)} <= {shots // len(found), -(-shots // len(found))}


@given(st.lists(st.booleans(), min_size=1, max_size=80))
def test_the_interval_of_independent_images_is_the_exact_binomial_one(rights):
    exact = binomtest(sum(rights), len(rights)).proportion_ci()
    low, high = metrics.interval(np.array(rights), np.arange(len(rights)), is_cross_validated=False)
    assert (low, high) == pytest.approx(exact, abs=1e-6)
    wider = metrics.interval(np.array(rights), np.arange(len(rights)), is_cross_validated=True)
    assert wider[0] <= low < high <= wider[1]


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(2, 9))
def test_repeating_each_patients_image_does_not_narrow_the_interval(rights, times):
    patients = np.arange(len(rights))
    repeated = metrics.interval(np.repeat(rights, times), patients.repeat(times), False)
    assert repeated == pytest.approx(metrics.interval(np.array(rights), patients, False))


def test_the_interval_holds_the_truth_when_patients_differ():
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        patients = np.arange(12).repeat(random.integers(1, 20, 12))
        low, high = metrics.interval(
            random.random(len(patients)) < random.beta(1.4, 0.6, 12)[patients], patients, False
        )
        held += low <= 0.7 <= high
    assert held >= 0.93 * 400


def test_the_figures_of_a_worked_example():
    probabilities = np.array([[0.95, 0.05, 0], [0.92, 0.08, 0], [0.35, 0.65, 0], [0.38, 0.62, 0], [0.1, 0.9, 0]])
    labels, predictions = np.array([0, 0, 0, 1, 1]), probabilities.argmax(axis=1)
    first, second, absent = metrics.class_figures(labels, predictions, probabilities)
    assert (first, second) == (pytest.approx((3, 2 / 3, 1, 5 / 6)), pytest.approx((2, 1, 2 / 3, 5 / 6)))
    assert absent == (0, None, 1, None)
    bins = metrics.reliability(probabilities.max(axis=1), labels == predictions)
    assert metrics.calibration_error(bins) == pytest.approx((abs(1.27 - 1) + abs(2.77 - 3)) / 5)


@pytest.mark.parametrize("true", [0.4, 2.5])
def test_many_images_give_the_true_temperature_and_few_stay_near_1(true):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 4, generator=generator)
    labels = torch.multinomial((logits / true).softmax(dim=-1), 1, generator=generator)[:, 0]
    assert fitted_temperature(logits, labels, independent=5000) == pytest.approx(true, rel=0.06)
    assert 0 < np.log(fitted_temperature(logits, labels, independent=3)) / np.log(true) < 0.4


def test_the_limit_of_the_familiar_comes_from_other_patients():
    generator = torch.Generator().manual_seed(0)
    centre, other, *patients = torch.randn(42, 64, generator=generator)
    embeddings = centre + 0.3 * torch.stack(patients)
    references, families = embeddings[:20].repeat(3, 1), list(range(20)) * 3
    trust = Trust(references=references, limit=familiarity_limit(references, families, torch.empty(0)))
    assert trust.is_familiar(embeddings[20:]).all()
    assert not trust.is_familiar(other[None]).any()
    assert familiarity_limit(references, families, (centre + other)[None]) > trust.limit
