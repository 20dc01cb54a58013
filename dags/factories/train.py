"""Curates the exports, trains each model, and makes it champion unless it is worse."""

from functools import partial
from itertools import pairwise

from airflow.sdk import DAG, AssetOrTimeSchedule, Context, CronTriggerTimetable, chain
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from basketry.dags import assets, defaults
from basketry.dags.factories.failure_handling import add_failure_watcher, wait_for_task
from basketry.dags.operators import CommandOperator, SparkJobOperator
from basketry.dags.params import (
    SELECT_ALL,
    USE_CONFIG,
    create_choice_param,
    create_device_param,
    format_param_arguments,
)
from basketry.model_families import get_model_family, list_presets, list_recommender_names


def get_training_arguments(model_name: str, context: Context) -> list[str]:
    """Returns the run's arguments of `basketry train`, or skips a model that it does not select."""
    params = context["params"]
    if params["model"] not in (SELECT_ALL, model_name):
        raise AirflowSkipException(f"The model param selects {params['model']}.")
    if params["preset"] not in (USE_CONFIG, *get_model_family(model_name).presets):
        error_type = AirflowSkipException if params["model"] == SELECT_ALL else AirflowFailException
        raise error_type(f"{model_name} has no preset {params['preset']}.")
    return format_param_arguments(params, "preset", "device")


def get_model_arguments(context: Context) -> list[str]:
    """Returns the --model argument of the run, if it selects one model."""
    return format_param_arguments(context["params"], "model")


def create_train_dag() -> DAG:
    """Returns the DAG `basketry_train`, which runs weekly and when monitoring detects drift."""
    config, model_names = defaults.load_config_if_valid(), list_recommender_names()
    weekly_timetable = CronTriggerTimetable("@weekly", timezone=defaults.get_default_timezone())
    params = {
        "model": create_choice_param("Model", "Which model to train.", SELECT_ALL, *model_names),
        "preset": create_choice_param(
            "Preset",
            "Replaces the config's settings. A model without this preset is not trained.",
            USE_CONFIG,
            *list_presets(),
        ),
        "device": create_device_param(),
    }
    with DAG(
        "basketry_train",
        schedule=AssetOrTimeSchedule(timetable=weekly_timetable, assets=assets.DRIFT_ASSET),
        params=params,
        doc_md=__doc__,
        **defaults.build_dag_defaults(config),
    ) as dag:
        curated_assets = assets.create_table_assets(
            "transactions", "rejected", "products", "baskets", "histories"
        )
        curate = SparkJobOperator(task_id="curate", job="curate", outlets=curated_assets)
        # A failed `curate` has published a consistent set of tables, or has left the last one.
        validate = SparkJobOperator(
            task_id="validate", job="validate", arguments=["baskets"], trigger_rule="all_done"
        )
        chain(curate, validate)
        training_tasks = [
            CommandOperator(
                task_id=f"train_{model_name}".replace("-", "_"),
                arguments=["train", f"--model={model_name}", "--train-only"],
                get_run_arguments=partial(get_training_arguments, model_name),
                **defaults.build_gpu_task_options(config),
            )
            for model_name in model_names
        ]
        evaluate, promote = (
            CommandOperator(
                task_id=command, arguments=[command], get_run_arguments=get_model_arguments
            )
            for command in ("evaluate", "promote")
        )
        # Each needs valid baskets, but one model's failure must not stop the other models.
        chain(validate, training_tasks[0])
        for previous, current in pairwise([*training_tasks, evaluate, promote]):
            chain([validate, wait_for_task(previous)], current)
        chain(
            wait_for_task(promote),
            [assets.create_champion_event_task(model_name) for model_name in model_names],
        )
        add_failure_watcher(dag)
    return dag
