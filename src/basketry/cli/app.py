"""The `basketry` command. A command's handler is imported on use, so that `--help` is fast."""

import argparse
import pkgutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, get_args

from basketry.model_families import (
    COMPLETION,
    NEXT_BASKET,
    list_optional_baselines,
    list_presets,
    list_recommender_names,
)
from basketry.options import (
    CONFIG_OPTION,
    DATE_OPTION,
    DEFAULT_BACKTEST_PERIODS,
    DEPLOY_MODE_KEY,
    DEPLOY_MODE_SETTING,
    SCORE_DATE_OPTION,
    SUITE_OPTION,
    TASK_OPTION,
    NextBasketKind,
    Option,
    add_options,
    find_deploy_mode_error,
)


@dataclass(frozen=True)
class Command:
    """A subcommand. Its handler receives the value of each option as a keyword argument."""

    summary: str
    handler: str
    """The function to call, as "module:function" relative to the `basketry` package."""
    options: Sequence[Option] = ()
    loads_config: bool = True
    """Whether the handler takes the loaded `config`. Otherwise it takes `config_path`."""
    prefetched_model: str | None = None
    """The model for whose champion the handler takes `load_champion_files`."""


def _create_option(name: str, **settings: Any) -> Option:
    return Option(name, settings)


def _create_flag(name: str, description: str, **settings: Any) -> Option:
    return _create_option(name, action="store_true", help=description, **settings)


def _create_integer_option(name: str, default: int, **settings: Any) -> Option:
    return _create_option(name, type=int, default=default, help=f"default: {default}", **settings)


BASELINES_OPTION = _create_option(
    "--baselines",
    nargs="+",
    choices=list_optional_baselines(),
    default=(),
    help="slow baselines to include",
)
RECOMMENDER_OPTION = _create_option(
    "--model",
    dest="model_name",
    choices=list_recommender_names(),
    help="default: all that the data supports",
)
DEVICE_OPTION = _create_option("--device", help="auto, cpu, cuda or cuda:N (default: train.device)")
MODEL_OR_TASK_OPTION = _create_option(
    "--model",
    dest="model_name",
    metavar="MODEL",
    help="a model or a task (default: all models except tasks)",
)
JSON_OPTION = _create_flag("--json", "print JSON", dest="as_json")
PREDICTION_OPTIONS = [
    _create_option("-k", type=int, help="the number of products (default: score.k)"),
    JSON_OPTION,
]
TRAINING_OPTIONS = [
    DEVICE_OPTION,
    _create_flag("--train-only", "train and register, and skip the other stages"),
]

COMMANDS = {
    "demo": Command(
        "run the whole pipeline on the Complete Journey data",
        "cli.demo:run_demo",
        loads_config=False,
    ),
    "init": Command(
        "inspect an export and write a commented config",
        "cli.init:initialize_config",
        [
            _create_option("path", metavar="PATH", help="an export, a directory or a glob"),
            _create_option("--encoding", help="of text files (default: detected)"),
        ],
        loads_config=False,
    ),
    "run": Command(
        "run every stage, skipping what is up to date", "cli.pipeline_commands:handle_run"
    ),
    "ingest": Command("read new and changed exports", "jobs.ingestion.stage:ingest_exports"),
    "curate": Command(
        "ingest, then build the products and basket shards",
        "jobs.curation.stage:curate_transactions",
    ),
    "train": Command(
        "train, register and evaluate the models",
        "cli.pipeline_commands:handle_train",
        [
            RECOMMENDER_OPTION,
            _create_option(
                "--preset", choices=list_presets(), help="replaces [train] or [next_basket]"
            ),
            *TRAINING_OPTIONS,
        ],
    ),
    "evaluate": Command(
        "evaluate the latest models and the baselines",
        "cli.pipeline_commands:handle_evaluate",
        [MODEL_OR_TASK_OPTION, BASELINES_OPTION],
    ),
    "backtest": Command(
        "retrain before each of the last periods, and score the models and baselines in it",
        "cli.backtest_command:handle_backtest",
        [
            _create_integer_option(
                "--periods", DEFAULT_BACKTEST_PERIODS, dest="period_count", metavar="PERIODS"
            ),
            _create_option(
                "--compare", dest="compare_path", metavar="FILE", help="your own lists to score"
            ),
            RECOMMENDER_OPTION,
            DEVICE_OPTION,
        ],
    ),
    "promote": Command(
        "make the challenger champion, unless it is worse",
        "pipeline:promote_models",
        [MODEL_OR_TASK_OPTION, _create_flag("--force", "even if the challenger is worse")],
    ),
    "score": Command(
        "write the champions' predictions and embeddings",
        "jobs.inference.stage:score_predictions",
        [DATE_OPTION],
    ),
    "finetune": Command(
        "fine-tune the champion on labelled tasks",
        "cli.pipeline_commands:handle_finetune",
        [TASK_OPTION, *TRAINING_OPTIONS],
    ),
    "report": Command("write the HTML report", "cli.pipeline_commands:handle_report"),
    "complete": Command(
        "recommend products to add to a basket",
        "cli.prediction_commands:handle_complete",
        [
            _create_option("products", nargs="+", metavar="PRODUCT", help="an id or a name"),
            _create_option("--store", dest="store_id", metavar="STORE", help="the store's id"),
            _create_option(
                "--discovery", type=float, default=0, help="0 to 1; higher favours rare products"
            ),
            *PREDICTION_OPTIONS,
        ],
        prefetched_model=COMPLETION,
    ),
    "related": Command(
        "show a product's substitutes and complements",
        "cli.prediction_commands:handle_related",
        [_create_option("product", metavar="PRODUCT", help="an id or a name"), *PREDICTION_OPTIONS],
        prefetched_model=COMPLETION,
    ),
    "next": Command(
        "predict a customer's next basket, with reasons",
        "cli.prediction_commands:handle_next",
        [
            _create_option("customer_id", metavar="CUSTOMER"),
            _create_option("--kind", choices=get_args(NextBasketKind), help="default: score.kind"),
            *PREDICTION_OPTIONS,
        ],
        prefetched_model=NEXT_BASKET,
    ),
    "status": Command(
        "show table freshness, champions and gate outcomes",
        "cli.status:handle_status",
        [JSON_OPTION],
    ),
    "alert-test": Command(
        "send a test alert to each address in [alerts]", "cli.alert_commands:handle_alert_test"
    ),
    "up": Command(
        "start Airflow and the MLflow UI on loopback",
        "cli.services:run_services",
        [
            _create_integer_option("--airflow-port", 8080),
            _create_integer_option("--mlflow-port", 5000),
        ],
        loads_config=False,
    ),
    "rollback": Command(
        "restore the previous champion",
        "ml.stages.promote:rollback_model",
        [_create_option("model_name", metavar="MODEL")],
    ),
    "forget": Command(
        "remove customers from every table and its history",
        "jobs.operations.forget:forget_customers",
        [_create_option("customer_ids", nargs="+", metavar="CUSTOMER")],
    ),
    "monitor": Command(
        "evaluate earlier predictions, and measure drift",
        "jobs.operations.monitor:monitor_predictions",
        [DATE_OPTION],
    ),
    "maintain": Command(
        "compact the tables, and apply retention", "jobs.operations.maintain:maintain_tables"
    ),
    "validate": Command(
        "run a gate again on a published table",
        "jobs.operations.validate:validate_table",
        [SUITE_OPTION, SCORE_DATE_OPTION],
    ),
    "tune": Command(
        "search for better [train] hyperparameters",
        "ml.stages.tune:tune_settings",
        [_create_option("--minutes", type=float, default=30, help="the time budget (default: 30)")],
    ),
    "study": Command(
        "run the paper's studies, and log them to MLflow",
        "cli.study_commands:handle_study",
        [
            _create_option("studies", nargs="*", metavar="STUDY", help="default: all studies"),
            BASELINES_OPTION,
        ],
    ),
    "ablate": Command(
        "run BasketFormer's ablation study, and log it to MLflow",
        "cli.study_commands:handle_ablate",
    ),
    "simulate": Command(
        "write a simulated retailer's exports",
        "jobs.operations.simulate:simulate_retailer",
        [
            _create_integer_option("--baskets", 100_000, dest="basket_count", metavar="BASKETS"),
            _create_integer_option("--products", 30_383, dest="product_count", metavar="PRODUCTS"),
            _create_integer_option("--seed", 0),
        ],
        loads_config=False,
    ),
    "setup": Command(
        "install Delta's jars, and speed up Spark's startup",
        "jobs.runtime.spark_setup:set_up_spark",
        [_create_flag("--s3", "also install the jars for S3, regardless of the config")],
        loads_config=False,
    ),
}
PROMOTING_COMMANDS = {"run", "promote", "finetune"}
ALERTING_COMMANDS = PROMOTING_COMMANDS | {
    *("ingest", "curate", "train", "evaluate", "score", "report"),
    *("monitor", "maintain", "validate", "forget"),
}
"""The commands that run unattended. Queries and experiments send no alerts."""


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of `COMMANDS`. It accepts --config before or after the command."""
    parser = argparse.ArgumentParser(
        prog="basketry", description="From till exports to basket models and nightly predictions."
    )
    add_options(parser, [CONFIG_OPTION])
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    # Without SUPPRESS, a subparser's default would overwrite a --config before the command.
    trailing_config_option = _create_option(
        CONFIG_OPTION.name, default=argparse.SUPPRESS, **CONFIG_OPTION.settings
    )
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        add_options(subparser, [trailing_config_option, *command.options])
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command in `argv`, which defaults to the process's arguments."""
    arguments = vars(build_parser().parse_args(argv))
    name, config_path = arguments.pop("command"), arguments.pop("config")
    command = COMMANDS[name]

    from basketry.console import open_console

    with open_console(arguments.get("as_json", False)), _watch_command(name, config_path):
        # This starts the prefetch, which must overlap with the import of the handler.
        arguments |= _build_config_arguments(command, config_path)
        pkgutil.resolve_name(f"basketry.{command.handler}")(**arguments)


def _watch_command(name: str, config_path: str | None) -> AbstractContextManager[None]:
    if name not in ALERTING_COMMANDS:
        return nullcontext()
    from basketry.alerts.job_watch import watch_job

    return watch_job(name, config_path, promotes_models=name in PROMOTING_COMMANDS)


def _build_config_arguments(command: Command, config_path: str | None) -> dict[str, Any]:
    """Returns the keyword arguments of the command's handler that derive from --config."""
    from basketry.config.loader import load_config
    from basketry.errors import BasketryError
    from basketry.prediction.model_prefetch import prefetch_champion_files

    if not command.loads_config:
        return {"config_path": config_path}
    config = load_config(config_path)
    deploy_mode = config.spark.conf.get(DEPLOY_MODE_KEY)
    if message := find_deploy_mode_error(config.spark.master, deploy_mode, DEPLOY_MODE_SETTING):
        raise BasketryError(message)
    if command.prefetched_model is None:
        return {"config": config}
    return {
        "config": config,
        "load_champion_files": prefetch_champion_files(config, command.prefetched_model),
    }
