"""The registration table of the completion baselines, and their tuning on validation baskets."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from basketry.ml.completion.baselines import lda, product2vec, shopper, simple, zhang
from basketry.ml.completion.baselines.candidates import CandidateRound
from basketry.ml.completion.baselines.corpus import TrainingCorpus
from basketry.ml.completion.baselines.pair_search import PAIR_BASELINES, PairBaselineTuner
from basketry.ml.data.dataset import Dataset
from basketry.ml.evaluation.queries import CompletionQueries, sample_queries
from basketry.ml.evaluation.ranking_metrics import rank_targets
from basketry.ml.evaluation.tuned_baseline import TunedBaseline
from basketry.ml.models.completion_model import CompletionRanker
from basketry.ml.models.vocabulary import Vocabulary

CANDIDATE_GENERATORS: dict[str, Callable[[TrainingCorpus], Iterator[CandidateRound]]] = {
    "random": simple.fit_random,
    "zhang": zhang.fit_zhang,
    "product2vec": product2vec.fit_product2vec,
    "lda": lda.fit_lda,
    "shopper": shopper.fit_shopper,
}
"""Each function yields rounds of candidates, the more expensive rounds later."""
BASELINES = (*PAIR_BASELINES, *CANDIDATE_GENERATORS)
DEFAULT_BASELINES = ("ease", "cooccurrence", "zhang", "popularity", "random")
"""The baselines that are fast enough to run in every evaluation."""
VALIDATION_QUERY_COUNT = 3000


def tune_baselines(
    dataset: Dataset, names: Iterable[str]
) -> Iterator[TunedBaseline[CompletionRanker]]:
    """Yields each baseline in `names`, fitted on the training split and tuned on validation."""
    corpus = TrainingCorpus(dataset.train_files, Vocabulary(dataset.catalogue, []))
    queries = sample_queries(dataset.validation_files, dataset.catalogue, VALIDATION_QUERY_COUNT)
    tuner = PairBaselineTuner(dataset)
    for name in names:
        if name in PAIR_BASELINES:
            yield tuner.tune_baseline(name)
        else:
            yield tune_baseline(name, corpus, queries)[0]


def tune_baseline(
    name: str,
    corpus: TrainingCorpus,
    validation_queries: CompletionQueries,
    metric_names: Sequence[str] = ("accuracy_at_10",),
) -> list[TunedBaseline[CompletionRanker]]:
    """Returns the best candidate of `CANDIDATE_GENERATORS[name]` for each of `metric_names`.

    Tuning stops when, in the first metric, a round is over 1% below the best so far, or two
    consecutive rounds gain at most 1%. Without validation queries, the first candidate is returned.
    """
    primary_metric = metric_names[0]
    best_candidates: dict[str, TunedBaseline[CompletionRanker]] = {}
    best_scores: dict[str, float] = {}
    was_plateau = False
    for candidates in CANDIDATE_GENERATORS[name](corpus):
        previous_score, round_score = best_scores.get(primary_metric, -1), 0.0
        for setting, model in candidates:
            if not (len(validation_queries) and setting):
                return [TunedBaseline(name, setting, model)] * len(metric_names)
            metrics = rank_targets(model, validation_queries).compute_metrics()
            round_score = max(round_score, metrics[primary_metric])
            candidate = TunedBaseline(name, setting, model)
            for metric in metric_names:
                score = metrics.get(metric, 0)
                if metric not in best_scores or score > best_scores[metric]:
                    best_candidates[metric], best_scores[metric] = candidate, score
        is_plateau = round_score <= 1.01 * previous_score
        if round_score < 0.99 * previous_score or (is_plateau and was_plateau):
            break
        was_plateau = is_plateau
    return [best_candidates[metric] for metric in metric_names]
