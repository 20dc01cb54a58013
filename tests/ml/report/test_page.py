from datetime import date

import pyarrow as pa
from playwright.sync_api import expect

from basketry.jobs.backtest.tables import write_model_rows
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.evaluation.backtest_figures import FIGURE_SCHEMA
from basketry.ml.model_spec import SERVING_WEIGHTS
from basketry.ml.models.serialization import deserialize_table, serialize_table
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.report.page import write_report
from basketry.workspace.metadata import BacktestMetadata
from tests.support.browser import open_browser_page

MARKUP_TEXT = '</script><img src=x onerror="alert(1)"> $$x$$ @id {{ 7*7 }} Käse'


def test_pipeline_logs_report_without_customer_ids(trained_project):
    registry = ModelRegistry(trained_project.config)
    artifacts = registry.client.list_artifacts(registry.require_champion().run_id)
    assert "report.html" in [artifact.path for artifact in artifacts]
    page = (trained_project.workspace.root / "report.html").read_text()
    assert "shopper" not in page  # The prefix of every customer id.
    assert all(text in page for text in ("gp-topfreq", "cooccurrence", "Stores", "attention"))


def test_report_has_a_backtest_section_once_the_table_exists(trained_project, tmp_path):
    project = trained_project.copy_with_models(tmp_path)
    assert 'id="backtest"' not in (project.workspace.root / "report.html").read_text()
    key = "next-basket", "basketry", date(2024, 3, 1), date(2024, 3, 14), "all"
    rows = [
        (*key, "recall_at_10", 0.25, 0.2, 0.3, 9, None),
        (*key, "lift", 1.5, 1, 2, 9, "popular"),
    ]
    figures = pa.table(list(zip(*rows, strict=True)), schema=FIGURE_SCHEMA)
    with open_storage(project.config) as storage:
        write_model_rows(storage.workspace, "backtests", "next-basket", figures, replaces=True)
        storage.publish_stage("", BacktestMetadata())

    page = write_report(project.config).read_text()

    assert "next-basket, Recall@10 by period from 2024-03-01 to 2024-03-14" in page
    assert "<td>basketry</td><td>0.250</td>" in page
    assert "<td>basketry / popular</td><td>1.50 (1.00-2.00)</td>" in page


def add_markup_to_product_names(registry):
    """Replaces the champion with a copy whose names and categories contain `MARKUP_TEXT`."""
    champion = registry.require_champion()
    files = registry.download_files(champion, SERVING_WEIGHTS)
    columns = deserialize_table(files["products.parquet"]).to_pydict()
    columns["name"] = [f"{product_id} {MARKUP_TEXT}"[:59] for product_id in columns["product_id"]]
    columns["category"] = [MARKUP_TEXT] * len(columns["product_id"])
    changed_files = {SERVING_WEIGHTS: {"products.parquet": serialize_table(pa.table(columns))}}
    registry.set_alias("champion", registry.copy_version(champion, changed_files, {}))


def test_report_works_offline_and_escapes_product_names(trained_project, tmp_path):
    project = trained_project.copy_with_models(tmp_path)
    add_markup_to_product_names(ModelRegistry(project.config))
    report_url = write_report(project.config).as_uri()

    errors, requested_urls = [], []
    with open_browser_page(offline=True) as page:
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_url)
        page.get_by_label("Search products").fill("042 käse")
        expect(page.locator("#results li")).to_have_count(1)
        expect(page.locator("#results li")).to_contain_text(f"042 {MARKUP_TEXT}"[:59])
        page.get_by_label("Colour").select_option("decile")
        expect(page.get_by_text("most bought tenth", exact=True)).to_be_visible()
        page.locator(".product-map .chart").hover()
        expect(page.locator(".chart > div")).to_have_count(6)
        assert page.locator("img").count() == 0
    assert errors == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [report_url]
