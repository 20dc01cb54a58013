"""Reranker features that describe a basket, and its similarity to each candidate.

Shapes: B baskets, M candidates per basket.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .baskets import Baskets
from .cooccurrence import CooccurrenceCounts


def compute_sales_range(baskets: Baskets, counts: Tensor) -> list[Tensor]:
    """Returns (B,) the log sales of each basket's rarest product, and of its most popular one."""
    log_counts = compute_log1p(counts[baskets.products])
    return [
        log_counts.new_zeros(len(baskets)).scatter_reduce_(
            0, baskets.basket_index, log_counts, reduction, include_self=False
        )
        for reduction in ("amin", "amax")
    ]


def compute_similarity_features(
    baskets: Baskets,
    history: Baskets,
    products: Tensor,
    cooccurrence: CooccurrenceCounts,
    unit_embeddings: Tensor,
) -> list[Tensor]:
    """Returns (B, M) columns: the similarity of candidate `products` to basket and history."""
    padded = products.new_zeros(len(baskets), max(1, int(baskets.sizes.max())))
    positions = torch.arange(len(baskets.products)) - baskets.starts[baskets.basket_index]
    padded[baskets.basket_index, positions] = baskets.products
    groups, categories = (baskets, history), cooccurrence.categories
    means = [
        F.embedding_bag(group.products, unit_embeddings, group.starts, mode="mean")
        for group in groups
    ]
    references = torch.cat(
        [F.normalize(torch.stack(means, 1), dim=2), F.embedding(padded, unit_embeddings)], 1
    )
    cosines = references @ F.embedding(products, unit_embeddings).mT  # (B, 2 + max size, M)

    columns, candidate_categories = [], categories.take(products)
    for group_index, group in enumerate(groups):
        category_counts = cosines.new_zeros(len(group), int(categories.max()) + 1)
        group_categories = categories[group.products]
        category_counts.index_put_(
            (group.basket_index, group_categories), (group_categories > 0).float(), accumulate=True
        )
        columns += [
            compute_log1p(category_counts.gather(1, candidate_categories)),
            cosines[:, group_index],
            group.sizes.log1p()[:, None].expand_as(products),
        ]

    # Variants of a product tend to have adjacent ids.
    id_ranks = cooccurrence.id_ranks
    id_distances = (id_ranks.take(products)[:, None] - id_ranks[padded][..., None]).abs_()
    return [
        *columns,
        cosines[:, 2:].masked_fill(padded[..., None] == 0, -1).amax(1),
        compute_log1p(id_distances.amin(1).clamp(max=300)),
        compute_log1p((id_distances <= 10).sum(1)),
    ]


def compute_log1p(counts: Tensor) -> Tensor:
    """Several times faster than `torch.log1p`, whose precision near 0 counts do not need."""
    return (counts + 1.0).log_()
