import torch

from basketry.ml.models.baskets import Baskets
from basketry.ml.models.history_features import compute_history_overlap


def build_baskets(*rows):
    products = torch.tensor([product for row in rows for product in row], dtype=torch.long)
    return Baskets(products, torch.tensor(list(map(len, rows))), torch.zeros(len(rows), 0))


def test_overlap_is_local_to_each_history():
    baskets = build_baskets([1, 2], [3], [])
    history = build_baskets([1, 7, 7, 7, 7, 8, 9, 9, 9, 9, 9, 1], [5], [1])
    repeat_shares, (near_strengths, far_strengths) = compute_history_overlap(baskets, history)
    assert repeat_shares.tolist() == [0.5, 0, 0]
    # Both occurrences of product 1 have half its weight, and reach 4 and 16 positions.
    assert near_strengths.tolist() == [0.5] * 5 + [0, 0] + [0.5] * 5 + [0, 0]
    assert far_strengths.tolist() == [1] * 12 + [0, 0]
