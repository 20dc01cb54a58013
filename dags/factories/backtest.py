"""Retrains before each of the last periods, and scores the models and the baselines in it."""

from airflow.sdk import DAG, Context, Param

from basketry.dags import assets, defaults
from basketry.dags.operators import CommandOperator
from basketry.dags.params import (
    SELECT_ALL,
    create_choice_param,
    create_device_param,
    format_param_arguments,
)
from basketry.model_families import list_recommender_names
from basketry.options import DEFAULT_BACKTEST_PERIODS


def get_backtest_arguments(context: Context) -> list[str]:
    """Returns the run's arguments of `basketry backtest`."""
    params = context["params"]
    arguments = format_param_arguments(params, "periods", "model", "device")
    return [*arguments, f"--compare={params['compare']}"] if params["compare"] else arguments


def create_backtest_dag() -> DAG:
    """Returns the DAG `basketry_backtest`, which runs only when it is triggered."""
    config = defaults.load_config_if_valid()
    params = {
        "periods": Param(
            DEFAULT_BACKTEST_PERIODS,
            type="integer",
            minimum=1,
            title="Periods",
            description="The number of periods, which end on the last full day of the data.",
        ),
        "model": create_choice_param(
            "Model", "Which model to backtest.", SELECT_ALL, *list_recommender_names()
        ),
        "compare": Param(
            None,
            type=["null", "string"],
            title="Compare",
            description="The absolute path or URI of a file with your own lists.",
        ),
        "device": create_device_param(),
    }
    with DAG(
        "basketry_backtest",
        schedule=None,
        params=params,
        doc_md=__doc__,
        **defaults.build_dag_defaults(config),
    ) as dag:
        CommandOperator(
            task_id="backtest",
            arguments=["backtest"],
            get_run_arguments=get_backtest_arguments,
            outlets=assets.create_table_assets("backtests"),
            **defaults.build_gpu_task_options(config),
        )
    return dag
