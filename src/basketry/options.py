"""Options that the command line, the spark-submit entry points and the DAGs share."""

import os
from argparse import ArgumentParser
from collections.abc import Iterable
from datetime import date
from typing import Any, Literal, NamedTuple

DEFAULT_CONFIG_FILE = "basketry.toml"
DEFAULT_BACKTEST_PERIODS = 4
DEPLOY_MODE_KEY = "spark.submit.deployMode"
DEPLOY_MODE_SETTING = f'"{DEPLOY_MODE_KEY}" in the config\'s spark.conf'

NextBasketKind = Literal["mix", "buy-again", "new"]


class Option(NamedTuple):
    """A flag or a positional argument, with the keyword arguments of argparse's `add_argument`."""

    name: str
    settings: dict[str, Any]


def add_options(parser: ArgumentParser, options: Iterable[Option]) -> None:
    """Adds each of `options` to `parser`."""
    for option in options:
        parser.add_argument(option.name, **option.settings)


def get_default_config_path() -> str:
    """Returns the config path that applies without --config."""
    return os.environ.get("BASKETRY_CONFIG") or DEFAULT_CONFIG_FILE


def find_deploy_mode_error(master: str | None, deploy_mode: object, setting: str) -> str | None:
    """Returns an error message if `master` is a standalone cluster and `deploy_mode` is "cluster".

    `setting` names where `deploy_mode` was configured.
    """
    if deploy_mode != "cluster" or not (master or "").startswith("spark://"):
        return None
    return (
        f'{setting} is "cluster", but the standalone Spark cluster {master} cannot run Python '
        'jobs in cluster deploy mode. Remove the setting, or set it to "client".'
    )


def parse_optional_date(text: str) -> date | None:
    """Parses an ISO date. Returns None for "", which an Airflow run without a date passes."""
    return date.fromisoformat(text) if text else None


# argparse names the converter in its error message: "invalid date value: 'March'".
parse_optional_date.__name__ = "date"

CONFIG_OPTION = Option(
    "--config",
    {"metavar": "FILE", "help": f"default: $BASKETRY_CONFIG, or ./{DEFAULT_CONFIG_FILE}"},
)
_DATE_SETTINGS = {"dest": "score_date", "type": parse_optional_date, "metavar": "YYYY-MM-DD"}
DATE_OPTION = Option("--date", _DATE_SETTINGS | {"help": "default: the last date in the data"})
SCORE_DATE_OPTION = Option(
    "--date",
    _DATE_SETTINGS
    | {"help": "the score date of the predictions (default: that of the last scoring run)"},
)
TASK_OPTION = Option(
    "task", {"nargs": "?", "metavar": "TASK", "help": "default: all tasks in the config"}
)
SUITE_OPTION = Option("suite", {"choices": ["transactions", "baskets", "predictions"]})
