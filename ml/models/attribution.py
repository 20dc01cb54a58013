"""Attributes each recommendation to the basket product whose removal would lower its score most.

Rerunning the whole model without each product would cost ten times the prediction. The estimate
sums two cheap terms: the product's co-occurrence term, and the network's leave-one-out difference.

Shapes: B baskets, N products in them, k recommendations.
"""

import torch
from torch import Tensor

from .baskets import Baskets
from .completion_candidates import COOCCURRENCE_WEIGHT
from .cooccurrence import SHRINKAGE, CooccurrenceCounts
from .layers import ProductEmbeddings
from .sparse_pairs import gather_pair_values
from .transformer import BasketTransformer

REFERENCE_PRODUCT_COUNT = 128
"""This many best sellers, which have the lowest indices, approximate the softmax denominator."""
MAX_LEAVE_ONE_OUT_PRODUCTS = 64
"""A network that needs one forward pass per product evaluates only a basket's rarest products."""


def compute_network_attributions(
    network: BasketTransformer, embeddings: ProductEmbeddings, baskets: Baskets, top_indices: Tensor
) -> Tensor:
    """Returns (N, k) the approximate probability that `top_indices` (B, k) lose per product.

    `embeddings` covers the whole catalogue. Products that are not evaluated get -1.
    """
    if not len(baskets.products):
        return torch.zeros(0, top_indices.shape[1])
    device = embeddings.bias.device
    baskets, top_indices = baskets.to(device), top_indices.to(device)
    unique_products, inverse = baskets.products.unique(return_inverse=True)
    vectors, references = embeddings.inputs[unique_products], slice(1, REFERENCE_PRODUCT_COUNT + 1)
    targets = (embeddings.inputs if network.architecture.tied else embeddings.outputs)[top_indices]
    bias = embeddings.bias[top_indices]

    def compute_probabilities(outputs: Tensor, rows: Tensor) -> Tensor:
        logits = torch.linalg.vecdot(targets.index_select(0, rows), outputs[:, None]) + bias[rows]
        reference_logits = torch.addmm(
            embeddings.bias[references], outputs, embeddings.outputs[references].T
        )
        return torch.cat([logits, reference_logits], 1).softmax(1)[:, : top_indices.shape[1]]

    all_rows, basket_index = torch.arange(len(baskets), device=device), baskets.basket_index
    if network.is_one_pass:
        outputs = network.encode_baskets_and_leave_one_out(baskets, vectors, inverse)
        probabilities = compute_probabilities(outputs, torch.cat([all_rows, basket_index]))
        return (probabilities[basket_index] - probabilities[len(baskets) :]).cpu()

    outputs = network.encode_baskets(baskets, vectors, inverse)
    probabilities = compute_probabilities(outputs, all_rows)[basket_index]
    # Baskets are sorted by index, so the rarest products are last.
    positions = torch.arange(len(inverse), device=device)
    distances_to_end = (baskets.starts + baskets.sizes)[basket_index] - positions
    is_evaluated = distances_to_end <= MAX_LEAVE_ONE_OUT_PRODUCTS
    truncated = Baskets(inverse, baskets.sizes, baskets.context).filter_products(is_evaluated)
    ablated = truncated.select_rows(truncated.basket_index)
    ablated = ablated.filter_products(ablated.products != truncated.products[ablated.basket_index])
    ablated_outputs = network.encode_baskets(ablated, vectors, ablated.products)
    ablated_probabilities = compute_probabilities(ablated_outputs, truncated.basket_index)
    attributions = torch.full_like(probabilities, -1)
    attributions[is_evaluated] = probabilities[is_evaluated] - ablated_probabilities
    return attributions.cpu()


def compute_cooccurrence_attributions(
    cooccurrence: CooccurrenceCounts, product_counts: Tensor, baskets: Baskets, top_indices: Tensor
) -> Tensor:
    """Returns (N, k) each product's co-occurrence term in the scores of `top_indices` (B, k)."""
    positions, neighbours, pair_counts = cooccurrence.find_neighbours(baskets)
    shrunk_counts = product_counts[baskets.products] + SHRINKAGE
    denominators = shrunk_counts * baskets.sizes[baskets.basket_index]
    support = gather_pair_values(baskets, top_indices, positions, neighbours, pair_counts[:, 1])
    return COOCCURRENCE_WEIGHT * support / denominators[:, None]


def select_top_contributors(baskets: Baskets, attributions: Tensor) -> Tensor:
    """Returns (B, k) the product with the largest of `attributions` (N, k) in each basket.

    The result is 0 for an empty basket, or where the attributions are NaN.
    """
    basket_index = baskets.basket_index[:, None].expand_as(attributions)
    maxima = attributions.new_full((len(baskets), attributions.shape[1]), -torch.inf)
    maxima.scatter_reduce_(0, basket_index, attributions, "amax")
    is_maximum = attributions >= maxima[baskets.basket_index]
    products = torch.zeros_like(maxima, dtype=torch.long)
    return products.scatter_reduce_(0, basket_index, baskets.products[:, None] * is_maximum, "amax")
