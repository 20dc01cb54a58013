"""The interfaces through which the stages, the registry and the report use a model family.

Neither this module nor a family's `spec` module imports torch when it is loaded: `basketry status`
reads the specs, and a training process does not need the baselines' libraries. A spec therefore
imports its trainer, evaluator and fallback builder inside the method that uses them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, NamedTuple, Protocol

from basketry.config.model_settings import NetworkSettings
from basketry.config.schema import Config
from basketry.ml.evaluation.fitted_method import FittedMethod
from basketry.model_families import get_model_family, list_recommender_names
from basketry.workspace.metadata import Holdout

if TYPE_CHECKING:
    from torch import Tensor

    from basketry.ml.data.dataset import Dataset
    from basketry.ml.models.interfaces import Predictor
    from basketry.ml.training.callbacks import TrainingCallbacks
    from basketry.ml.training.config import TrainingConfig

type ModelFiles = Mapping[str, bytes]
"""A serialized model: the content of each file, by file name."""
type Scores = dict[str, dict[str, float]]
"""Metric values by row name (the model or a baseline) and metric key. Empty without test data."""
type Weights = Literal["served", "twin"]
"""The two sets of files of a model version. The values are stored directory names."""

SERVING_WEIGHTS: Final = "served"
"""Trained on the holdout too. Every prediction uses them."""
EVALUATION_WEIGHTS: Final = "twin"
"""Trained on the training split only, so they can be evaluated on the test split."""
MODEL_ROW: Final = "test"
"""The model's own row in `Scores`. The rows of its variants have this prefix."""
HISTORY_ROW_SUFFIX: Final = "_with_history"
"""Ends the row of a model or baseline that also received each customer's earlier purchases."""
HISTORY_TITLE_SUFFIX: Final = " with history"
"""Ends the title of a sample metric that was measured with those purchases."""


class Metric(NamedTuple):
    """A metric's key in `Scores`, and its title in tables and messages."""

    key: str
    title: str


class EvaluationResult(NamedTuple):
    """The test metrics of the model or of one baseline: one row of `Scores`."""

    name: str
    setting: str
    """The hyperparameters that were selected on the validation split, or "" if there are none."""
    metrics: dict[str, float]


@dataclass(frozen=True)
class InitialModel:
    """The registered version that a warm start or fine-tuning initializes its network from."""

    description: str
    """Its name and version number, for messages."""
    evaluation_files: ModelFiles
    holdout_tag: str
    settings: Mapping[str, Any]
    """The config section that it was trained with."""
    epoch_count: int | None
    is_reproducible: bool
    """False if its training data included customers who have since been forgotten."""


@dataclass(frozen=True)
class TrainingResult:
    """The files of a trained model, and the values that are recorded with its version."""

    serving_files: ModelFiles
    evaluation_files: ModelFiles
    training_config: TrainingConfig
    hyperparameters: dict[str, float] = field(default_factory=dict)
    """The values that training selected on the validation split, such as the epoch count."""
    scores: Scores = field(default_factory=dict)
    """The test metrics of variants that were trained for comparison and are not stored."""
    pretrained_source: str = ""
    """Describes the weights that fine-tuning started from."""


class OutputType(Enum):
    """The type of a column of a model's predictions."""

    STRING = auto()
    DOUBLE = auto()
    STRING_LIST = auto()
    DOUBLE_LIST = auto()
    DOUBLE_MAP = auto()
    ANY = auto()


@dataclass(frozen=True)
class PredictionSchema:
    """The input columns, output columns and parameters of a model's MLflow signature."""

    required_inputs: Sequence[str]
    optional_inputs: Sequence[str]
    outputs: Mapping[str, OutputType]
    parameters: Mapping[str, int | float | str] = field(default_factory=dict)
    """The default value of each parameter of `predict_table`, which also determines its type."""


class Trainer(Protocol):
    """Trains one model. A recommender's trainer is pickled and run on every distributed rank."""

    def train_model(self, callbacks: TrainingCallbacks | None = None) -> TrainingResult:
        """Returns the serving and evaluation weights. Only the result of rank 0 is used."""
        ...


class Evaluator(Protocol):
    """Measures model files and baselines on the test split of one dataset."""

    @property
    def dataset_id(self) -> str:
        """Identifies the dataset. Scores are comparable only if this is equal."""
        ...

    @property
    def default_baselines(self) -> Sequence[str]:
        """The baselines of every evaluation."""
        ...

    @property
    def available_baselines(self) -> Sequence[str]:
        """All the names that `evaluate_baselines` accepts."""
        ...

    @property
    def sample_count(self) -> int:
        """The number of test queries or examples."""
        ...

    def is_holdout_compatible(self, holdout_tag: str) -> bool:
        """Returns whether evaluation weights with this holdout can be tested without leakage."""
        ...

    def is_test_period_after(self, last_day: date | None) -> bool:
        """Returns whether serving weights trained up to `last_day` can be tested too."""
        ...

    def compute_sample_metrics(self, files: ModelFiles) -> dict[str, Tensor]:
        """Returns one value per sample, shape (samples,), by metric title. Higher is better.

        The samples are the same for all `files`, so promotion can compare two models pairwise.
        The first metric is the overall one.
        """
        ...

    def evaluate_model(self, files: ModelFiles) -> Iterator[EvaluationResult]:
        """Yields the row `MODEL_ROW` for the model in `files`, and a row for each variant."""
        ...

    def evaluate_baselines(self, names: Sequence[str]) -> Iterator[EvaluationResult]:
        """Fits and tunes the baselines `names`, and yields each row as soon as it is computed."""
        ...


class ModelSpec[Data](ABC):
    """The behaviour of a model family, for one model. `Data` is the type of its training data."""

    predictor: ClassVar[str]
    """Import path of the family's `Predictor`, as "module:attribute".

    The package of that module is copied into each model version, so it must be flat and import
    its own modules relatively.
    """
    display_metrics: ClassVar[tuple[Metric, ...]]
    """The columns of the score table. The first is the primary metric."""
    row_titles: ClassVar[Mapping[str, str]] = {}
    """The titles of the rows of `Scores` that are not displayed under their names."""
    fallback_baselines: ClassVar[tuple[str, ...]] = ()
    """The baselines that `build_fallback_files` can serve in place of the network."""
    holdout_defines_target: ClassVar[bool] = False
    """Whether a version with an incompatible holdout predicts a different target."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.family = get_model_family(model_name)

    @property
    def predictor_type(self) -> type[Predictor]:
        """The class that `predictor` names. Reading this imports it."""
        predictor_type: type[Predictor] = resolve_name(self.predictor)
        return predictor_type

    @property
    def relative_predictor_path(self) -> str:
        """`predictor` without its package, which has another name inside a model version."""
        return self.predictor.rpartition(".")[2]

    @property
    def primary_metric(self) -> Metric:
        """The metric by which the model and the baselines are ranked. Higher is better."""
        return self.display_metrics[0]

    def get_row_title(self, row_name: str) -> str:
        """Returns the title under which the row `row_name` of `Scores` is displayed."""
        return "model" if row_name == MODEL_ROW else self.row_titles.get(row_name, row_name)

    @abstractmethod
    def describe_evaluation(self, test_metrics: Mapping[str, float] | None) -> str:
        """Returns the title of the score table or, without `test_metrics`, why there is none."""

    @abstractmethod
    def build_prediction_schema(self, config: Config, files: ModelFiles) -> PredictionSchema:
        """Returns the inputs and outputs of the model whose serving weights are `files`."""

    @abstractmethod
    def load_data(self, config: Config) -> Data:
        """Returns the published data that the model is trained and evaluated on."""

    @abstractmethod
    def get_holdout_tag(self, config: Config, data: Data) -> str:
        """Returns the description of the holdout that is stored with a version of the model."""

    @abstractmethod
    def create_trainer(
        self, config: Config, data: Data, initial_model: InitialModel | None
    ) -> Trainer:
        """Returns a trainer on `data`. Without `initial_model`, it trains from scratch."""

    @abstractmethod
    def create_evaluator(self, config: Config, data: Data) -> Evaluator:
        """Returns an evaluator on the test split of `data`."""

    def select_unseen_data(
        self,
        config: Config,
        data: Data,
        holdout_tag: str,
        baskets_version: int | None,
        output_directory: Path,
    ) -> Data | None:
        """Returns `data` with only the test samples that `holdout_tag` also holds out, or None.

        `baskets_version` is the version of `baskets` that `holdout_tag` describes. The result may
        refer to files in `output_directory`.
        """
        return None

    def build_fallback_files(
        self, data: Data, baseline: str, setting: str
    ) -> dict[Weights, ModelFiles]:
        """Returns the files that make a version trained on `data` serve `baseline`.

        `baseline` is one of `fallback_baselines`, and `setting` is that of its `EvaluationResult`.
        """
        raise NotImplementedError(f"{self.model_name} cannot serve the baseline {baseline}.")


class RecommenderSpec(ModelSpec["Dataset"]):
    """The spec of a family that `basketry train` trains on the curated dataset."""

    architecture_settings: ClassVar[tuple[str, ...]] = ()
    """The config keys that must be unchanged for a warm start."""

    def get_settings(self, config: Config) -> NetworkSettings:
        """Returns the family's section of `config`."""
        settings: NetworkSettings = getattr(config, self.family.config_section)
        return settings

    def apply_preset(self, config: Config, preset: str) -> Config:
        """Returns a copy of `config` in which `preset` replaces the family's section."""
        settings = self.get_settings(config).with_preset(preset)
        return config.model_copy(update={self.family.config_section: settings})

    def load_data(self, config: Config) -> Dataset:
        """Returns the published dataset."""
        from basketry.ml.data.dataset import load_dataset

        return load_dataset(config)

    def is_supported_by(self, dataset: Dataset) -> bool:
        """Returns whether `dataset` has the tables that the model is trained on."""
        return self.family.is_enabled(dataset.customer_histories is not None)

    def get_holdout(self, dataset: Dataset) -> Holdout:
        """Returns the validation and test splits of the table that the model is trained on."""
        return dataset.get_holdout(for_histories=self.family.requires_histories)

    def get_holdout_tag(self, config: Config, data: Dataset) -> str:
        """Returns the model's holdout in `data` as JSON."""
        return self.get_holdout(data).to_tag()

    def select_unseen_data(
        self,
        config: Config,
        data: Dataset,
        holdout_tag: str,
        baskets_version: int | None,
        output_directory: Path,
    ) -> Dataset | None:
        """Filters the test trips or the test baskets, whichever the model is evaluated on."""
        from basketry.ml.data.unseen_samples import select_unseen_baskets, select_unseen_trips
        from basketry.workspace.manifest import Workspace

        earlier = Holdout.from_tag(holdout_tag)
        if self.family.requires_histories:
            return select_unseen_trips(data, earlier)
        workspace = Workspace(config)
        return select_unseen_baskets(workspace, data, earlier, baskets_version, output_directory)

    def fit_backtest_methods(
        self,
        config: Config,
        data: Dataset,
        settings: Mapping[str, str],
        callbacks: TrainingCallbacks,
    ) -> Iterator[FittedMethod]:
        """Yields the serving model and each default baseline, fitted on all splits of `data`.

        A method whose name is in `settings` reuses that `FittedMethod.setting`, and skips its
        search. By default, the family has no methods, and is not backtested.
        """
        return iter(())

    def can_warm_start(self, config: Config, stored_settings: Mapping[str, Any]) -> bool:
        """Returns whether weights trained with `stored_settings` fit the network of `config`."""
        settings = self.get_settings(config).model_dump()
        return all(stored_settings.get(key) == settings[key] for key in self.architecture_settings)


def get_model_spec(model_name: str) -> ModelSpec[Any]:
    """Returns the spec of the recommender or task `model_name`."""
    spec: ModelSpec[Any] = resolve_name(get_model_family(model_name).spec)(model_name)
    return spec


def get_recommender_spec(model_name: str) -> RecommenderSpec:
    """Returns the spec of the recommender `model_name`. Raises TypeError for a task."""
    spec = get_model_spec(model_name)
    if not isinstance(spec, RecommenderSpec):
        raise TypeError(f'model_name "{model_name}" is not one of {list_recommender_names()}.')
    return spec


def list_supported_recommenders(dataset: Dataset) -> list[str]:
    """Returns the names of the recommenders that can be trained on `dataset`."""
    specs = map(get_recommender_spec, list_recommender_names())
    return [spec.model_name for spec in specs if spec.is_supported_by(dataset)]
