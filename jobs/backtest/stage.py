"""The backtest stage. It holds the writer lock to curate and to publish, but not to train."""

import hashlib
import logging
import time
from importlib.metadata import version

import pyarrow as pa

from basketry.config.schema import Config
from basketry.errors import NO_HISTORIES_MESSAGE, BasketryError, PartialFailureError, TemporaryError
from basketry.jobs.backtest import tables
from basketry.jobs.backtest.period_data import PeriodData, build_period_data
from basketry.jobs.backtest.periods import Period, select_periods
from basketry.jobs.backtest.protocols import PROTOCOLS
from basketry.jobs.backtest.queries import Queries
from basketry.jobs.backtest.results import publish_figures
from basketry.jobs.backtest.scoring import score_methods
from basketry.jobs.curation.stage import compute_curation_fingerprint
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.readers.compared_lists import ComparedLists, read_compared_lists
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.data.stored_products import load_product_resolver
from basketry.ml.model_spec import get_recommender_spec
from basketry.ml.runtime.devices import select_device
from basketry.ml.stages.train import EXECUTION_SETTINGS
from basketry.ml.training.callbacks import TrainingCallbacks
from basketry.model_families import get_model_family
from basketry.options import DEFAULT_BACKTEST_PERIODS
from basketry.progress import ProgressCallback, track_progress
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import BacktestMetadata, IngestMetadata, ModelBacktest

logger = logging.getLogger(__name__)


def run_backtest(
    config: Config,
    period_count: int = DEFAULT_BACKTEST_PERIODS,
    compare_path: str | None = None,
    model_name: str | None = None,
) -> pa.Table:
    """Backtests `model_name`, or every model, and returns their rows of `backtests`.

    Periods that are finished with the same data and settings are not repeated. With `compare_path`,
    a finished backtest is used even if the data has changed, since the file may refer to it.
    """
    if period_count < 1:
        raise BasketryError(f"--periods must be at least 1, not {period_count}.")
    model_names = _select_models(config, model_name)
    select_device(config.train.device)  # A missing GPU must fail the backtest before any write.
    workspace = Workspace(config)
    workspace.root.mkdir(parents=True, exist_ok=True)
    with workspace.acquire_lock("backtest"):
        workspace.delete_backtest_directory()  # A killed backtest may have left it.
        stored = _load_states(workspace)
        is_reused = bool(compare_path) and all(
            name in stored
            and stored[name].finished_count == stored[name].period_count == period_count
            for name in model_names
        )
        if not is_reused:
            _ingest_sales(config)
        compared = _read_comparison(workspace, compare_path, model_names) if compare_path else None
        if is_reused:
            logger.info("Comparing with the stored backtest. `basketry backtest` updates it.")
        else:
            _run_pending_periods(config, model_names, period_count)
        with track_progress("Computing metrics"):
            return publish_figures(config, model_names, compared)


def _select_models(config: Config, model_name: str | None) -> list[str]:
    if model_name and model_name not in PROTOCOLS:
        raise BasketryError(f'--model must be one of {", ".join(PROTOCOLS)}, not "{model_name}".')
    names = [model_name] if model_name else list(PROTOCOLS)
    names = [name for name in names if get_model_family(name).is_enabled(config.has_histories)]
    if not names:
        raise BasketryError(NO_HISTORIES_MESSAGE)
    return names


def _ingest_sales(config: Config) -> None:
    try:
        ingest_exports(config)
    except PartialFailureError as error:
        # The sales are published. Availability is not used, and curation rereads the catalogue.
        logger.warning("%s", error)


def _read_comparison(workspace: Workspace, path: str, model_names: list[str]) -> ComparedLists:
    compared = read_compared_lists(path, load_product_resolver(workspace))
    if not any(compared.kind in PROTOCOLS[name].compared_kinds for name in model_names):
        raise BasketryError(
            f"{path} has lists by {compared.kind}, which do not apply to {', '.join(model_names)}."
        )
    return compared


def _load_states(workspace: Workspace) -> dict[str, ModelBacktest]:
    record = workspace.get_record(BacktestMetadata)
    return record.metadata.models if record else {}


def _run_pending_periods(config: Config, model_names: list[str], period_count: int) -> None:
    workspace = Workspace(config)
    metadata = workspace.require_record(IngestMetadata).metadata
    periods = select_periods(metadata, period_count, config.curate.holdout_days)
    data_fingerprint = f"{compute_curation_fingerprint(config, metadata)} {periods}"
    stored, states = _load_states(workspace), {}
    for name in model_names:
        fingerprint = _compute_fingerprint(config, name, data_fingerprint)
        states[name] = ModelBacktest(fingerprint=fingerprint, period_count=period_count)
        if name in stored and stored[name].fingerprint == fingerprint:
            states[name] = stored[name]
    for index, period in enumerate(periods):
        title = f"Period {index + 1} of {period_count} ({period})"
        pending = {name: state for name, state in states.items() if state.finished_count == index}
        if not pending:
            logger.info("%s is up to date.", title)
            continue
        with track_progress(title) as report_progress:
            while not (finished := _run_period(config, period, pending, report_progress)):
                logger.info("Repeating the period, since a customer has been forgotten.")
        states |= finished


def _compute_fingerprint(config: Config, model_name: str, data_fingerprint: str) -> str:
    settings = get_recommender_spec(model_name).get_settings(config)
    parts = [
        *(data_fingerprint, version("basketry"), config.rules.compute_digest()),
        *(
            settings.compute_digest(*EXECUTION_SETTINGS),
            config.train.seed,
            config.score.active_days,
        ),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _run_period(
    config: Config,
    period: Period,
    states: dict[str, ModelBacktest],
    report_progress: ProgressCallback,
) -> dict[str, ModelBacktest] | None:
    """Publishes one period and returns the new `states`, or None if an erasure has outdated it."""
    workspace, callbacks = Workspace(config), TrainingCallbacks(report_progress)
    erasure_count = workspace.count_erasures()
    results: dict[str, tuple[pa.Table, pa.Table, dict[str, str]]] = {}
    try:
        report_progress(0, "curating")
        data, queries = _prepare_period(config, period, list(states))
        for name, state in states.items():
            results[name] = tables.QUERY_SCHEMA.empty_table(), tables.LIST_SCHEMA.empty_table(), {}
            if name in queries and len(queries[name].rows):
                spec = get_recommender_spec(name)
                lists, settings = score_methods(
                    config, spec, data, queries[name], state.settings, callbacks
                )
                results[name] = queries[name].rows, lists, settings
    except TemporaryError:
        raise
    except Exception:
        # An erasure deletes the training files, under the writer lock.
        with workspace.acquire_writer_lock():
            if workspace.count_erasures() == erasure_count:
                raise
    finally:
        workspace.delete_backtest_directory()

    with open_storage(config) as storage:
        if workspace.count_erasures() != erasure_count:
            return None
        finished = {}
        for name, (rows, lists, settings) in results.items():
            state = states[name]
            is_first = not state.finished_count
            tables.write_model_rows(storage.workspace, "backtest_queries", name, rows, is_first)
            tables.write_model_rows(storage.workspace, "backtest_lists", name, lists, is_first)
            finished[name] = state.model_copy(
                update={
                    "finished_count": state.finished_count + 1,
                    "settings": settings | state.settings,
                }
            )
        storage.publish_stage("", BacktestMetadata(models=_load_states(workspace) | finished))
    return finished


def _prepare_period(
    config: Config, period: Period, model_names: list[str]
) -> tuple[PeriodData, dict[str, Queries]]:
    """Returns the period's data, and the queries of the models that can be trained on it."""
    with open_storage(config) as storage:
        start_time = time.monotonic()
        data, trips = build_period_data(storage, config, period)
        curated_time = time.monotonic()
        queries = {
            name: PROTOCOLS[name].sample_queries(storage, config, data, trips)
            for name in model_names
            if get_recommender_spec(name).is_supported_by(data.dataset)
        }
    logger.info(
        "Curated the lines before %s in %.1f s, and sampled %s queries in %.1f s.",
        *(period.start, curated_time - start_time),
        f"{sum(len(sample.rows) for sample in queries.values()):,}",
        time.monotonic() - curated_time,
    )
    return data, queries
