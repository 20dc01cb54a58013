"""The registration table of the model families.

A *recommender* family has one model, which has the family's name and is trained on the curated
dataset. The classification family has one fine-tuned model for each task of the config.

This module imports only the standard library, because the argument parser and the DAGs read it.
The behaviour of a family is in its `basketry.ml.model_spec.ModelSpec`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

COMPLETION = "basket-completion"
NEXT_BASKET = "next-basket"
CLASSIFICATION = "task"

CompletionPreset = Literal["default", "paper-base", "paper-best"]
NextBasketPreset = Literal[
    "default", "bert4rec", "mlm-transformer", "infonce", "bit-tokens", "basketformer"
]


@dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """The properties of a model family that are needed before its code is imported."""

    name: str
    spec: str
    """Import path of the family's `ModelSpec` subclass, as "module:attribute"."""
    config_section: str
    """The attribute of `Config` that holds the family's settings."""
    scorer: str | None = None
    """Import path of the family's Spark scorer. Without one, it is not scored nightly."""
    presets: tuple[str, ...] = ()
    """The values of `--preset` that the family accepts."""
    optional_baselines: tuple[str, ...] = ()
    """The names that `--baselines` accepts: the slow baselines, which are evaluated only on
    request, and the default ones that existing configs may request."""
    extra_requirements: tuple[str, ...] = ()
    """The packages that its MLflow models need besides those of every model."""
    requires_histories: bool = False
    """Whether training needs the `histories` table."""
    is_finetuned: bool = False
    """Whether its models are the config's tasks, fine-tuned from the completion champion."""

    @property
    def training_command(self) -> str:
        """The `basketry` subcommand that trains the family's models."""
        return "finetune" if self.is_finetuned else "train"

    def is_enabled(self, has_histories: bool) -> bool:
        """Returns whether a config with this value of `Config.has_histories` allows the family."""
        return has_histories or not self.requires_histories


MODEL_FAMILIES: dict[str, ModelFamily] = {
    family.name: family
    for family in (
        ModelFamily(
            name=COMPLETION,
            spec="basketry.ml.completion.spec:CompletionSpec",
            config_section="train",
            scorer="basketry.jobs.inference.completions:CompletionScorer",
            presets=get_args(CompletionPreset),
            optional_baselines=("ease", "product2vec", "lda", "shopper"),
        ),
        ModelFamily(
            name=NEXT_BASKET,
            spec="basketry.ml.next_basket.spec:NextBasketSpec",
            config_section="next_basket",
            scorer="basketry.jobs.inference.next_baskets:NextBasketScorer",
            presets=get_args(NextBasketPreset),
            optional_baselines=("tifu-knn", "boosted", "bert4rec"),
            extra_requirements=("lightgbm",),
            requires_histories=True,
        ),
        ModelFamily(
            name=CLASSIFICATION,
            spec="basketry.ml.classification.spec:ClassificationSpec",
            config_section="tasks",
            scorer="basketry.jobs.inference.task_scores:TaskScorer",
            is_finetuned=True,
        ),
    )
}
"""The families by name, in the order in which the pipeline trains them."""


def get_model_family(model_name: str) -> ModelFamily:
    """Returns the family of `model_name`. Any name that is not a recommender's is a task's."""
    return MODEL_FAMILIES.get(model_name, MODEL_FAMILIES[CLASSIFICATION])


def list_recommender_names() -> list[str]:
    """Returns the names of the models that `basketry train` trains."""
    return [name for name, family in MODEL_FAMILIES.items() if not family.is_finetuned]


def list_enabled_models(
    has_histories: bool, task_names: Iterable[str]
) -> list[tuple[str, ModelFamily]]:
    """Returns (model name, family) of each model that a config allows, recommenders first."""
    models = [(name, get_model_family(name)) for name in (*list_recommender_names(), *task_names)]
    return [(name, family) for name, family in models if family.is_enabled(has_histories)]


def list_presets() -> list[str]:
    """Returns the preset names of all families, without duplicates."""
    names = (name for family in MODEL_FAMILIES.values() for name in family.presets)
    return list(dict.fromkeys(names))


def list_optional_baselines() -> list[str]:
    """Returns the names of all families' optional baselines, without duplicates."""
    names = (name for family in MODEL_FAMILIES.values() for name in family.optional_baselines)
    return list(dict.fromkeys(names))


if TYPE_CHECKING:
    OptionalBaseline = str
else:
    # pydantic validates `evaluate.baselines` against this. A type checker cannot evaluate it.
    OptionalBaseline = Literal[tuple(list_optional_baselines())]
