"""Argument parsing, console set-up and alerts for the spark-submit entry points."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from basketry.alerts.job_watch import watch_job
from basketry.config.loader import load_config
from basketry.console import open_console
from basketry.options import CONFIG_OPTION, Option, add_options


def run_job(job: Callable[..., object], *options: Option) -> None:
    """Parses `--config` and `options` from the command line, and calls `job(config, **options)`."""
    parser = argparse.ArgumentParser(description=(job.__doc__ or "").partition("\n")[0])
    add_options(parser, (CONFIG_OPTION, *options))
    arguments = vars(parser.parse_args())
    config_path = arguments.pop("config")
    with open_console(), watch_job(Path(sys.argv[0]).stem, config_path):
        job(load_config(config_path), **arguments)
