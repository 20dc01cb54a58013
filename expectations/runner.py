"""Runs a suite through Great Expectations, writes Data Docs, and stops the job on a failure.

Great Expectations starts one or two Spark jobs per expectation, and an empty frame passes them.
The built-in suites therefore compute their metrics in a few aggregations, and the expectations
bound those metrics. Custom expectations from the config run on the Spark frame.
"""

import importlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from basketry.config.schema import Config
from basketry.errors import BasketryError, GateError, suggest_closest_match
from basketry.expectations.failures import GateFailure, report_gate_failure
from basketry.workspace.manifest import Workspace

if TYPE_CHECKING:  # `basketry init` imports `Check`, and needs no Spark.
    from pyspark.sql import DataFrame

SuiteName = Literal["transactions", "baskets", "predictions"]

REDACTED_EXCEPTION_INFO = {
    "raised_exception": True,
    "exception_message": "The expectation cannot be evaluated. Check that its column exists, and "
    "that the types of its arguments match the column's.",
    "exception_traceback": "Omitted, because it may quote a row.",
}


@dataclass(frozen=True)
class Check:
    """A metric with inclusive bounds. `name` identifies it in Data Docs."""

    name: str
    value: float
    failure_message: str | Callable[[], str]
    """Reported if `value` is out of bounds. A callable defers the cost of building the text."""
    min_value: float | None = None
    max_value: float | None = None

    @property
    def is_met(self) -> bool:
        """Whether `value` is within its bounds. A gate lets Great Expectations decide that."""
        is_above_minimum = self.min_value is None or self.value >= self.min_value
        return is_above_minimum and (self.max_value is None or self.value <= self.max_value)

    def describe_failure(self) -> str:
        """Returns the text of `failure_message`."""
        message = self.failure_message
        return message if isinstance(message, str) else message()

    def describe_violation(self) -> str:
        """Returns the name, the value and the violated bound, which contain no row's data."""
        if self.min_value is not None and not (self.value or 0) >= self.min_value:
            bound = f"minimum is {_format_number(self.min_value)}"
        else:
            bound = f"maximum is {_format_number(self.max_value)}"
        return f"{self.name} is {_format_number(self.value)}, and the {bound}."


def _format_number(value: float | None) -> str:
    """An aggregate of no rows is None."""
    return "undefined" if value is None else f"{value:,.4f}".rstrip("0").rstrip(".")


@cache
def preload_great_expectations() -> threading.Thread:
    """Returns a thread that imports the library, so that those seconds overlap Spark's work."""
    thread = threading.Thread(target=importlib.import_module, args=["great_expectations"])
    thread.start()
    return thread


def run_gate(
    config: Config,
    suite: SuiteName,
    checks: Sequence[Check],
    frame: DataFrame | None,
    title: str = "",
) -> None:
    """Evaluates `checks`, records the outcome, and raises GateError if anything fails.

    The custom expectations of `suite` run on `frame`, unless it is None. `title` names the outcome
    and its page in Data Docs, and defaults to `suite`.
    """
    preload_great_expectations().join()
    import pandas as pd
    from great_expectations.expectations.core.expect_column_max_to_be_between import (
        ExpectColumnMaxToBeBetween,
    )

    output_directory = config.local_directory / "expectations"
    context = _create_context(output_directory)
    metrics = pd.DataFrame({check.name: [check.value] for check in checks})
    bounds = [
        ExpectColumnMaxToBeBetween(
            column=check.name, min_value=check.min_value, max_value=check.max_value
        )
        for check in checks
    ]
    checks_by_name = {check.name: check for check in checks}
    failure_messages, failed_checks = [], []
    source = context.data_sources.add_pandas(title or suite)
    for failure in _run_expectations(context, source, bounds, metrics, "BASIC"):
        check = checks_by_name[failure.kwargs["column"]]
        failed_checks.append(check.describe_violation())
        failure_messages.append(check.describe_failure())

    custom_expectations = [
        _parse_expectation(entry, suite) for entry in config.gates.expectations.get(suite, [])
    ]
    if custom_expectations and frame is not None:
        # The name is the stored key by which a run replaces the previous result.
        source = context.data_sources.add_spark(f"{suite}-own", persist=False)
        # Any other result format copies row values, including customer ids, into Data Docs.
        failures = _run_expectations(context, source, custom_expectations, frame, "BOOLEAN_ONLY")
        for failure in failures:
            target = f' on "{failure.kwargs["column"]}"' if "column" in failure.kwargs else ""
            failed_checks.append(f"{failure.type}{target} failed (gates.expectations.{suite}).")
            failure_messages.append(failed_checks[-1])

    context.build_data_docs(resource_identifiers=context.validation_results_store.list_keys())
    Workspace(config).record_gate_outcome(title or suite, failure_messages)
    if failure_messages:
        report_gate_failure(GateFailure(title or suite, failed_checks))
        heading = f"The {suite} gate failed, and the last published tables stay in use:"
        raise GateError(
            "\n- ".join([heading, *failure_messages])
            + f"\nData Docs: {output_directory / 'data_docs' / 'index.html'}"
        )


def _create_context(output_directory: Path) -> Any:
    """Returns an ephemeral context that writes results and Data Docs to `output_directory`."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import (
        DataContextConfig,
        InMemoryStoreBackendDefaults,
        ProgressBarsConfig,
    )

    def build_store_backend(subdirectory: str) -> dict[str, str]:
        return {
            "class_name": "TupleFilesystemStoreBackend",
            "base_directory": str(output_directory / subdirectory),
        }

    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": build_store_backend("data_docs"),
    }
    settings = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"gates": site},
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    results_store = settings.stores[settings.validation_results_store_name]
    results_store["store_backend"] = build_store_backend("results")
    return gx.get_context(project_config=settings, mode="ephemeral")


def _run_expectations(
    context: Any, source: Any, expectations: list[Any], frame: Any, result_format: str
) -> list[Any]:
    """Validates `frame`, and returns the configurations of the expectations that failed."""
    import great_expectations as gx

    # Data Docs show only the latest outcome of each gate.
    results_store = context.validation_results_store
    for key in _list_result_keys(results_store, source.name):
        results_store.remove_key(key)

    batch = source.add_dataframe_asset(source.name).add_batch_definition_whole_dataframe("all")
    suite = context.suites.add(gx.ExpectationSuite(source.name, expectations))
    definition = gx.ValidationDefinition(name=source.name, data=batch, suite=suite)
    outcome = context.validation_definitions.add(definition).run(
        batch_parameters={"dataframe": frame}, result_format=result_format
    )
    if crashed_results := [result for result in outcome.results if _has_exception(result)]:
        # An exception's message quotes the value that could not be parsed or cast.
        for result in crashed_results:
            result.exception_info = dict(REDACTED_EXCEPTION_INFO)
        for key in _list_result_keys(results_store, source.name):
            results_store.set(key, outcome)
    return [result.expectation_config for result in outcome.results if not result.success]


def _list_result_keys(results_store: Any, suite_name: str) -> list[Any]:
    keys = results_store.list_keys()
    return [key for key in keys if key.expectation_suite_identifier.name == suite_name]


def _has_exception(result: Any) -> bool:
    """`exception_info` is either one record, or a record for each metric that raised."""
    return bool(result.exception_info and result.exception_info.get("raised_exception", True))


def _parse_expectation(entry: dict[str, Any], suite: SuiteName) -> Any:
    """Returns the expectation that an entry of `gates.expectations.<suite>` describes."""
    import great_expectations.expectations as gxe

    classes_by_type = {
        expectation_class.expectation_type: expectation_class
        for name, expectation_class in vars(gxe).items()
        if name.startswith("Expect") and hasattr(expectation_class, "expectation_type")
    }
    arguments = dict(entry)
    type_name = str(arguments.pop("type", ""))
    if type_name not in classes_by_type:
        hint = suggest_closest_match(type_name, classes_by_type)
        raise BasketryError(f'gates.expectations.{suite}: unknown type "{type_name}".{hint}')
    try:
        return classes_by_type[type_name](**arguments | {"result_format": "BOOLEAN_ONLY"})
    except ValueError as error:
        raise BasketryError(f"gates.expectations.{suite}: {error}") from None
