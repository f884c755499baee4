"""Merging results and leaving rows out, against plain Python on sorted pairs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearkin.search import Hits, collect_hits, leave_out_own_rows, merge_hits, merge_top_k

PADDING = (np.inf, -1)


def ranked_pairs(rng, queries, rows):
    """Give each query some of the rows, with many ties and some at an infinite distance."""
    return [
        sorted((rng.choice([0, 1, 2, np.inf]), row) for row in rows if rng.random() < 0.7)
        for _ in range(queries)
    ]


def padded(answers, k):
    pairs = np.array([(answer + [PADDING] * k)[:k] for answer in answers])
    return pairs[..., 0], pairs[..., 1].astype(np.int64)


@given(st.integers(0, 999), st.integers(1, 9))
def test_merging_keeps_the_first_k_with_padding_last_and_other_fields_in_step(seed, k):
    rng = np.random.default_rng(seed)
    parts = [ranked_pairs(rng, 5, range(first, 12, 3)) for first in range(3)]
    given = [(*padded(part, k), 10 * padded(part, k)[1]) for part in parts]
    distances, rows = padded([sorted(a + b + c) for a, b, c in zip(*parts, strict=True)], k)
    np.testing.assert_equal(merge_top_k(given, k), [distances, rows, 10 * rows])


@given(st.integers(0, 999), st.integers(1, 6))
def test_the_own_row_is_left_out_wherever_it_is_and_else_the_last(monkeypatch, seed, k):
    monkeypatch.setattr("nearkin.search.results._BLOCK_VALUES", 20)
    answers = ranked_pairs(np.random.default_rng(seed), 9, range(9))
    others = [[pair for pair in answer if pair[1] != own] for own, answer in enumerate(answers)]
    found = leave_out_own_rows(np.arange(9), *padded(answers, k + 1))
    np.testing.assert_equal(found, list(padded(others, k)))


@given(st.integers(0, 999))
def test_hits_from_any_order_are_merged_and_lose_their_own_rows(seed):
    rng, parts = np.random.default_rng(seed), []
    expected = [[] for _ in range(4)]
    for rows in range(2), range(2, 4):
        queries, answers = rng.permutation(4)[:3], ranked_pairs(rng, 3, rows)
        flat = np.array([pair for answer in answers for pair in answer]).reshape(-1, 2)
        parts.append(
            Hits(queries, np.array(list(map(len, answers))), flat[:, 0], np.int64(flat[:, 1]))
        )
        for query, answer in zip(queries, answers, strict=True):
            expected[query] += [pair for pair in answer if pair[1] != query]
    found = collect_hits([merge_hits(parts, 4)], 4, np.arange(4))
    pairs = [list(zip(*each, strict=True)) for each in zip(*found, strict=True)]
    assert pairs == list(map(sorted, expected))
