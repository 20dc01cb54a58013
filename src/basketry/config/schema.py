"""The schema of `basketry.toml`. `docs/config.md` describes each key."""

import os
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from basketry.config.model_settings import NextBasketSettings, TrainSettings
from basketry.config.section import ConfigSection, PositiveCount, Proportion
from basketry.config.sources import (
    AvailabilitySettings,
    IdList,
    Location,
    OrderSettings,
    ProductSettings,
    ReturnSettings,
    StringList,
    TaskSettings,
    TransactionSettings,
    coerce_to_string_list,
)
from basketry.errors import BasketryError, suggest_closest_match
from basketry.model_families import OptionalBaseline, list_recommender_names
from basketry.options import NextBasketKind

# Read once, since mlflow.set_tracking_uri and set_registry_uri write to the same variables.
_TRACKING_URI = os.environ.get("MLFLOW_TRACKING_URI")
_REGISTRY_URI = os.environ.get("MLFLOW_REGISTRY_URI")

ENVIRONMENT_PREFIX = "env:"
"""Marks an entry of `alerts.urls` as the name of the environment variable that holds the URL."""


def redact_uri(uri: str) -> str:
    """Returns `uri` without its credentials, query string and trailing slash."""
    return re.sub(r"//[^/]*@", "//", uri).partition("?")[0].rstrip("/")


class CurateSettings(ConfigSection):
    """`[curate]`: how baskets are split, upsampled and sharded."""

    basket_size: Annotated[int, Field(ge=2, le=1024)] = 48
    min_baskets_per_product: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    split: Literal["auto", "time", "hash"] = "auto"
    holdout_days: PositiveCount = 14
    holdout_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    rows_per_shard: PositiveCount = 250_000
    guests: IdList = []
    not_guests: IdList = []


class GateSettings(ConfigSection):
    """`[gates]`: the thresholds of the data quality gates, and additional expectations."""

    max_rejected_share: Proportion = 0.5
    max_unreadable_share: Proportion | None = None
    max_missing_id_share: Proportion | None = None
    max_impossible_date_share: Proportion | None = None
    max_reused_key_share: Proportion = 0.02
    max_mixed_customer_share: Proportion = 0.02
    max_single_product_share: Proportion = 0.99
    max_availability_drop: Proportion = 0.5
    min_volume_ratio: Annotated[float, Field(ge=0)] = 0.1
    max_volume_ratio: Annotated[float, Field(ge=1)] = 10
    earliest_date: date = date(1980, 1, 2)
    latest_date: date | None = None
    expectations: dict[Literal["transactions", "baskets", "predictions"], list[dict[str, Any]]] = {}


class EvaluateSettings(ConfigSection):
    """`[evaluate]`: the optional baselines to include in every evaluation."""

    baselines: list[OptionalBaseline] = []


class ScoreSettings(ConfigSection):
    """`[score]`: what batch scoring predicts."""

    k: Annotated[int, Field(ge=1, le=1000)] = 10
    days: PositiveCount = 1
    active_days: PositiveCount = 180
    kind: NextBasketKind = "mix"


class RuleSettings(ConfigSection):
    """`[rules]`: the business rules that filter recommendations."""

    blocked_products: StringList = []
    blocked_categories: StringList = []
    sold_within_days: Annotated[int, Field(ge=0, le=36_500)] = 90
    max_per_category: PositiveCount | None = None


class SparkSettings(ConfigSection):
    """`[spark]`: the Spark session and its jars."""

    master: str | None = None
    memory: Annotated[str, Field(pattern=r"^\d+[mgMG]$")] | None = None
    jars: Annotated[list[Location], BeforeValidator(coerce_to_string_list)] = []
    maven_mirror: str | None = None
    conf: dict[str, str | int | bool] = {}


class MlflowSettings(ConfigSection):
    """`[mlflow]`: the tracking store and the model registry."""

    tracking_uri: str | None = None
    registry_uri: str | None = None
    model_prefix: str | None = None
    experiment: str = "basketry"
    ui: str | None = None

    @field_validator("model_prefix")
    @classmethod
    def _validate_model_prefix(cls, prefix: str | None) -> str | None:
        if prefix is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", prefix):
            raise ValueError(
                f'"{prefix}" must be dot-separated names of letters, digits, "-" and "_", such as '
                '"catalog.schema".'
            )
        return prefix


class PromoteSettings(ConfigSection):
    """`[promote]`: whether a baseline that beats the network is served as a fallback model."""

    serve_baselines: bool = True


class MonitorSettings(ConfigSection):
    """`[monitor]`: the thresholds above which monitoring requests retraining."""

    max_unknown_share: Proportion = 0.1
    max_drift: Proportion = 0.3


class RetentionSettings(ConfigSection):
    """`[retention]`: how long predictions, old versions, checkpoints and logs are kept."""

    prediction_days: Annotated[int, Field(ge=1, le=36_500)] = 365
    history_days: Annotated[int, Field(ge=0, le=36_500)] = 7
    model_days: Annotated[int, Field(ge=0, le=36_500)] = 30
    log_days: Annotated[int, Field(ge=0, le=36_500)] = 30


class AirflowSettings(ConfigSection):
    """`[airflow]`: the queue, pool, retries and timeout of the DAGs' tasks."""

    gpu_queue: str | None = None
    gpu_pool: str | None = None
    retries: Annotated[int, Field(ge=0)] = 2
    retry_seconds: Annotated[float, Field(ge=0)] = 120
    timeout_hours: Annotated[float, Field(gt=0)] = 12


def _validate_alert_url(secret: SecretStr) -> SecretStr:
    entry = secret.get_secret_value().strip()
    if not re.fullmatch(rf"{ENVIRONMENT_PREFIX}[A-Za-z_]\w*|[A-Za-z0-9]+://.*", entry):
        raise ValueError(
            'must be "env:NAME" with the name of an environment variable, or a URL such as '
            '"https://..." or "mailtos://...". The value is not shown, since it may be a secret.'
        )
    return SecretStr(entry)


class AlertSettings(ConfigSection):
    """`[alerts]`: the addresses that receive alerts, and when data counts as stale."""

    model_config = ConfigDict(hide_input_in_errors=True)

    urls: Annotated[
        list[Annotated[SecretStr, AfterValidator(_validate_alert_url)]],
        BeforeValidator(coerce_to_string_list),
    ] = []
    stale_after_days: Annotated[int, Field(ge=0)] = 3
    # Airflow kills a task's process 20 s after the task has ended, including its callback.
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 15


class Config(ConfigSection):
    """The validated contents of a config file. `config.loader.load_config` creates it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    workspace: Annotated[Location, Field(validate_default=True)] = "workspace"
    local_folder: Annotated[Location, Field(validate_default=True)] = "workspace"
    lock_timeout: Annotated[float, Field(ge=0)] = 3600
    transactions: TransactionSettings
    orders: OrderSettings | None = None
    products: ProductSettings | None = None
    returns: ReturnSettings | None = None
    availability: AvailabilitySettings | None = None
    tasks: dict[str, TaskSettings] = {}
    curate: CurateSettings = CurateSettings()
    gates: GateSettings = GateSettings()
    train: TrainSettings = TrainSettings()
    next_basket: NextBasketSettings = NextBasketSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    score: ScoreSettings = ScoreSettings()
    rules: RuleSettings = RuleSettings()
    promote: PromoteSettings = PromoteSettings()
    monitor: MonitorSettings = MonitorSettings()
    retention: RetentionSettings = RetentionSettings()
    airflow: AirflowSettings = AirflowSettings()
    alerts: AlertSettings = AlertSettings()
    spark: SparkSettings = SparkSettings()
    mlflow: MlflowSettings = MlflowSettings()

    @property
    def is_remote(self) -> bool:
        """Whether the workspace is on an object store."""
        return "://" in self.workspace

    @property
    def local_directory(self) -> Path:
        """The directory for logs, checkpoints and other files that require a local disk."""
        return Path(self.local_folder if self.is_remote else self.workspace)

    @property
    def tracking_uri(self) -> str:
        """MLflow's tracking URI: from the environment, else the config, else local SQLite."""
        default_uri = f"sqlite:///{self.local_directory / 'mlflow' / 'mlflow.db'}"
        return _TRACKING_URI or self.mlflow.tracking_uri or default_uri

    @property
    def registry_uri(self) -> str:
        """MLflow's registry URI: from the environment, else the config, else the tracking URI."""
        return _REGISTRY_URI or self.mlflow.registry_uri or self.tracking_uri

    @property
    def uses_unity_catalog(self) -> bool:
        """Whether the model registry is Databricks Unity Catalog."""
        return self.registry_uri.partition(":")[0] == "databricks-uc"

    @property
    def has_mlflow_server(self) -> bool:
        """Whether the tracking URI is a server, which has its own UI."""
        return self.tracking_uri.startswith(("http", "databricks"))

    @property
    def mlflow_ui(self) -> str:
        """The base URL of links to MLflow's UI, without credentials."""
        default_url = self.tracking_uri if self.has_mlflow_server else "http://127.0.0.1:5000"
        return redact_uri(self.mlflow.ui or os.environ.get("BASKETRY_MLFLOW_UI") or default_url)

    @property
    def model_names(self) -> list[str]:
        """The names of all recommenders, followed by those of the configured tasks."""
        return [*list_recommender_names(), *self.tasks]

    @property
    def has_histories(self) -> bool:
        """Whether `next_basket` is enabled and the mapped columns order each customer's trips."""
        has_trip_order = self.has_column("timestamp") or self.has_column("trip_number")
        return self.next_basket.enabled and self.has_column("customer") and has_trip_order

    def has_column(self, key: str) -> bool:
        """Returns whether `[transactions]` or `[orders]` maps a column to `key`, e.g. "store"."""
        return any(getattr(section, key, None) for section in (self.transactions, self.orders))

    def get_registered_name(self, model_name: str) -> str:
        """Returns the name of the model `model_name` in the MLflow registry."""
        prefix = self.mlflow.model_prefix
        return f"{prefix}.{model_name}" if prefix else model_name

    def get_task(self, name: str) -> TaskSettings:
        """Returns the section `[tasks.<name>]`, or raises `BasketryError` if there is none."""
        if name not in self.tasks:
            suggestion = suggest_closest_match(name, self.tasks)
            raise BasketryError(f"The config has no [tasks.{name}].{suggestion}")
        return self.tasks[name]

    def validate_model_name(self, name: str) -> str:
        """Returns `name`, or raises `BasketryError` if it is neither a recommender nor a task."""
        if name not in self.model_names:
            suggestion = suggest_closest_match(name, self.model_names)
            raise BasketryError(f'There is no model "{name}".{suggestion}')
        return name

    def with_device(self, device: str | None) -> Self:
        """Returns a copy in which `device`, the value of --device, overrides `train.device`."""
        if not device:
            return self.model_copy()
        try:
            settings = TrainSettings.model_validate(self.train.model_dump() | {"device": device})
        except ValidationError:
            raise BasketryError(
                f'--device must be auto, cpu, cuda or cuda:N, not "{device}".'
            ) from None
        return self.model_copy(update={"train": settings})

    @field_validator("workspace")
    @classmethod
    def _normalize_workspace(cls, location: str) -> str:
        if "://" not in location:
            return location
        if not re.fullmatch(r"s3a?://[\w.-]+(/[^?]*)?", location):
            raise ValueError("must be a directory, or s3://bucket/prefix without credentials.")
        return "s3://" + location.partition("://")[2].rstrip("/")

    @model_validator(mode="after")
    def _validate_tasks(self) -> Self:
        reserved_names = (*list_recommender_names(), "all")
        for name, task in self.tasks.items():
            # The name is used for a registered model, a table partition and Airflow task ids.
            if not re.fullmatch(r"\w[\w-]{0,99}", name) or name in reserved_names:
                raise ValueError(
                    f'the task "{name}" needs a name of letters, digits, "-" and "_" that is not '
                    "another model's."
                )
            for task_key, required_key in (("customer", "customer"), ("date", "timestamp")):
                if getattr(task, task_key) and not self.has_column(required_key):
                    raise ValueError(f"tasks.{name}.{task_key} needs transactions.{required_key}.")
        return self

    @model_validator(mode="after")
    def _validate_registry(self) -> Self:
        source = "MLFLOW_REGISTRY_URI" if _REGISTRY_URI else "mlflow.registry_uri"
        setting = f'{source} is "{redact_uri(self.registry_uri)}"'
        if self.registry_uri.startswith("uc:"):
            raise ValueError(
                f"{setting}. MLflow's client for open-source Unity Catalog implements neither "
                'aliases nor version tags. Use "databricks-uc", an MLflow server or a database.'
            )
        if not self.uses_unity_catalog:
            return self
        prefix = self.mlflow.model_prefix
        if not prefix or prefix.count(".") != 1:
            actual = f'"{prefix}"' if prefix else "not set"
            raise ValueError(
                f"{setting}, and Unity Catalog requires three-level model names. Set "
                f'mlflow.model_prefix = "catalog.schema" (it is {actual}).'
            )
        lowercase_names = [name.lower() for name in self.model_names]
        for name in self.tasks:
            if lowercase_names.count(name.lower()) > 1:
                raise ValueError(
                    f"tasks.{name} differs from another model's name only in case, and Unity "
                    "Catalog names are case-insensitive. Rename the task."
                )
        return self

    @model_validator(mode="after")
    def _validate_order_key(self) -> Self:
        if self.orders and len(self.orders.basket) != len(self.transactions.basket):
            raise ValueError(
                "orders.basket and transactions.basket must name the same key, with the same "
                "number of columns."
            )
        return self

    @model_validator(mode="after")
    def _validate_return_key(self) -> Self:
        returns, sales = self.returns, self.transactions
        if returns is None:
            return self
        if not returns.basket and not self.has_column("customer"):
            raise ValueError("returns.customer needs transactions.customer.")
        if returns.basket and (
            len(returns.basket) != len(sales.basket_key_columns)
            or returns.basket_per_day != sales.basket_per_day
        ):
            raise ValueError(
                "returns.basket and transactions.basket must name the same key, with the same "
                "number of columns and the same basket_per_day. If the returns lack a part of it, "
                'remove returns.basket and set "customer" and "product".'
            )
        return self
