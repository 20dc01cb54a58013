"""Prints evaluation scores, and the summary at the end of `basketry run`."""

import pyarrow as pa

from basketry.config.schema import Config, redact_uri
from basketry.console import print_line, print_table
from basketry.ml.data.dataset import Dataset, load_dataset
from basketry.ml.evaluation.queries import select_example_baskets
from basketry.ml.model_spec import MODEL_ROW, SERVING_WEIGHTS, Scores, list_supported_recommenders
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import VersionTags
from basketry.ml.report.score_tables import build_score_table, format_score_title
from basketry.model_families import COMPLETION
from basketry.prediction.product_search import ProductSearch
from basketry.workspace.manifest import Workspace

EXAMPLE_RECOMMENDATION_COUNT = 5


def print_scores(model_name: str, scores: Scores) -> None:
    """Prints the test metrics of a model and its baselines, or why there are none."""
    title = format_score_title(model_name, scores)
    if not (metrics := scores.get(MODEL_ROW)):
        print_line(title)
        return
    print_line(f"\n{title}:")
    print_table(*build_score_table(model_name, scores))
    if metrics.get("unknown_share"):
        print_line(
            f"{metrics['unknown_products']:,.0f} masked products ({metrics['unknown_share']:.1%} "
            "of the queries) are not in the model's vocabulary, and count as misses."
        )


def print_run_summary(config: Config) -> None:
    """Prints each champion's scores, an example completion, and the locations of the outputs."""
    dataset = load_dataset(config)
    champions = {
        model_name: ModelRegistry(config, model_name).require_champion()
        for model_name in (*list_supported_recommenders(dataset), *config.tasks)
    }
    for model_name, champion in champions.items():
        tags = VersionTags(champion.tags)
        print_scores(model_name, tags.scores)
        if tags.fallback_note:
            print_line(tags.fallback_note)
    files = ModelRegistry(config, COMPLETION).download_files(champions[COMPLETION], SERVING_WEIGHTS)
    _print_example_completion(CompletionModel.from_files(files), dataset)

    workspace = Workspace(config)
    print_line(f"\nTables:  {workspace.location}/tables")
    for model_name, champion in champions.items():
        registered_name = ModelRegistry(config, model_name).registered_name
        print_line(f"Model:   models:/{registered_name}@champion (version {champion.version})")
    print_line(f"MLflow:  {redact_uri(config.tracking_uri)}")
    if config.registry_uri != config.tracking_uri:
        print_line(f"Registry: {redact_uri(config.registry_uri)}")
    print_line(f"Gates:   {workspace.root / 'expectations' / 'data_docs' / 'index.html'}")


def _print_example_completion(model: CompletionModel, dataset: Dataset) -> None:
    search = ProductSearch(model.vocabulary)
    shard_files = dataset.test_files or dataset.train_files
    for basket in select_example_baskets(shard_files, dataset.catalogue, 1):
        inputs = pa.table({"products": [basket]})
        (prediction,) = model.predict_table(inputs, k=EXAMPLE_RECOMMENDATION_COUNT).to_pylist()
        basket_labels = ", ".join(map(search.format_label, basket))
        print_line(f"\nTo a basket of {basket_labels}, the model would add:")
        for product_id, score in zip(prediction["products"], prediction["scores"], strict=True):
            print_line(f"  {score:6.1%}  {search.format_label(product_id)}")
