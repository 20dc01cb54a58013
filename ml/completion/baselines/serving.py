"""Refits the tuned baselines on all splits, as the serving weights of a model are."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from basketry.ml.completion.baselines.pair_search import (
    PAIR_BASELINES,
    PairBaselineTuner,
    fit_ranker,
)
from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.pair_weights import PairModelFitter
from basketry.ml.completion.baselines.weighted_counts import BasketMatrix
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.shards import count_products
from basketry.ml.evaluation.fitted_method import FittedMethod
from basketry.ml.models.vocabulary import Vocabulary


def fit_serving_baselines(dataset: Dataset, settings: Mapping[str, str]) -> Iterator[FittedMethod]:
    """Yields popularity, co-occurrence and EASE, fitted on all splits of `dataset`.

    A baseline whose name is in `settings` takes that setting, and is not tuned.
    """
    settings = dict(settings)
    if untuned_names := [name for name in PAIR_BASELINES if name not in settings]:
        tuner = PairBaselineTuner(dataset)
        settings |= {name: tuner.tune_baseline(name).setting for name in untuned_names}
        del tuner
    counts = count_products(dataset.all_files, len(dataset.catalogue))[1:].long().numpy()
    catalogue = dataset.catalogue.drop_columns("baskets").append_column("baskets", pa.array(counts))
    vocabulary = Vocabulary(catalogue, [])
    fitter = PairModelFitter(BasketMatrix.from_shards(dataset.all_files, vocabulary))
    for name in PAIR_BASELINES:
        parsed_settings = PairSettings.from_text(settings[name])
        ranker = fit_ranker(fitter, vocabulary, name, parsed_settings, dataset.daily_sales)
        yield FittedMethod(name, settings[name], ranker, ranker.model.uses_history)
