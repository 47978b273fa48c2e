from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domainclip.data.partition import Item, deal, draw, related, unrelated

quick = settings(max_examples=60)
SHARES = st.sampled_from([(0.5, 0.2, 0.3), (0.3, 0.2, 0.5), (0.8, 0.0, 0.2), (0.5, 0.5, 0.0), (0, 0, 1)])
GROUPS = st.lists(st.sampled_from("abcdefghijkl"), max_size=2).map(tuple)
TANGLED = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), GROUPS), max_size=40).map(
    lambda rows: [Item(label, f"{d:02}", str(n), group) for n, (label, d, group) in enumerate(rows)]
)


def distinct(count, label=0):
    return [Item(label, f"{label}-{number}", str(number)) for number in range(count)]


@pytest.mark.parametrize(
    ("count", "shares", "expected"),
    [
        (100, (0.5, 0.2, 0.3), [50, 20, 30]),
        (53, (0.5, 0.2, 0.3), [26, 11, 16]),  # 26.5 is rounded down, to even
        (55, (0.5, 0.2, 0.3), [28, 11, 16]),  # 27.5 is rounded up
        (55, (0.3, 0.2, 0.5), [16, 11, 28]),
        (3, (0.5, 0.2, 0.3), [2, 0, 1]),  # rounding alone would leave no test image
        (5, (0.5, 0.5, 0.0), [2, 3, 0]),
    ],
)
def test_part_sizes_follow_the_papers(count, shares, expected):
    assert list(map(len, deal(related(distinct(count)), shares, 0))) == expected


@quick
@given(TANGLED, SHARES, st.integers(0, 9), st.randoms())
def test_no_content_or_group_is_in_two_parts_in_any_listing_order(items, shares, seed, random):
    parts = deal(related(items), shares, seed)
    assert sorted(item for part in parts for item in part) == sorted(items)
    homes = Counter(name for part in parts for name in {name for item in part for name in (item.digest, *item.groups)})
    assert set(homes.values()) <= {1}
    assert not any(part for part, share in zip(parts, shares, strict=True) if not share)
    shuffled = deal(related(random.sample(items, len(items))), shares, seed)
    assert list(map(sorted, shuffled)) == list(map(sorted, parts))


@quick
@given(st.lists(st.integers(1, 50), min_size=2, max_size=4), st.integers(0, 9))
def test_two_groups_of_any_size_are_enough_for_train_and_test(counts, seed):
    items = [Item(0, f"{g}-{n}", "", (f"g{g}",)) for g, count in enumerate(counts) for n in range(count)]
    train, _, test = deal(related(items), (0.5, 0.2, 0.3), seed)
    assert train
    assert test


@quick
@given(TANGLED)
def test_unrelated_items_form_no_families(items):
    assert len(related(unrelated(items))) == len(items)


@quick
@given(st.integers(1, 12), st.integers(0, 12), st.integers(0, 9))
def test_shots_are_nested_and_independent_of_other_classes(count, more, seed):
    items = distinct(10)
    shots = draw(items, count, seed)
    assert len(shots) == min(count, 10)
    assert set(shots) <= set(draw(items, count + more, seed))
    assert shots == [item for item in draw(distinct(7, 1) + items, count, seed) if item.label == 0]
