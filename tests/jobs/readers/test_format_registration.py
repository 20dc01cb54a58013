"""A new file format needs one module, here feather_format.py, and one registration."""

import pickle
from contextlib import contextmanager

import pyarrow as pa
import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports, plan_ingestion
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.catalogue import read_catalogue
from basketry.jobs.readers.formats.registry import FILE_FORMATS, FileFormat
from basketry.jobs.readers.interfaces import ExportReader, create_reader
from basketry.jobs.readers.labels import read_labels
from basketry.jobs.readers.lines import build_line_request
from basketry.workspace.metadata import FileManifest
from tests.jobs.readers.helpers import SALE_TIME, list_line_outcomes, parse_exports

FEATHER = FileFormat("feather", "tests.jobs.readers.feather_format:FeatherReader", (".feather",))


@contextmanager
def register_format(file_format):
    FILE_FORMATS.append(file_format)
    try:
        yield
    finally:
        FILE_FORMATS.remove(file_format)


def write_feather(project, file_name, *rows):
    path = project.directory / "exports" / file_name
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


@pytest.fixture
def feather_project(project):
    sale = {"Receipt": 1, "Date": str(SALE_TIME)}
    write_feather(project, "sales.feather", sale | {"SKU": "007"}, sale | {"SKU": None})
    return project.set_column_mapping(basket="receipt", product="sku", timestamp="date")


def test_file_is_skipped_until_its_format_is_registered(feather_project, caplog):
    assert parse_exports(feather_project) == []
    assert "sales.feather: its extension is not a supported format" in "\n".join(caplog.messages)
    with register_format(FEATHER):
        assert list_line_outcomes(feather_project) == [(1, "007"), (2, "no product")]
        assert parse_exports(feather_project)[0]["timestamp"] == SALE_TIME


def test_registered_format_is_planned_once_and_readable_after_pickling(feather_project):
    config, manifest = feather_project.config, FileManifest()
    with register_format(FEATHER):
        exports = find_section_exports(config, config.transactions)
        (pending_file,) = plan_ingestion(manifest, exports, config.transactions).pending_files
        assert plan_ingestion(manifest, exports, config.transactions).pending_files == []

    # A Spark executor receives the pickled file, and does not consult the registration table.
    export = pickle.loads(pickle.dumps(pending_file)).export
    (batch,) = read_batches(export, build_line_request(config.transactions))
    assert batch.columns["sku"].to_pylist() == ["007", None]


def test_registered_format_works_for_init_the_catalogue_and_labels(feather_project, capsys):
    write_feather(feather_project, "products.feather", {"sku": "007", "name": "Green tea"})
    feather_project.config_path.unlink()
    with register_format(FEATHER):
        feather_project.run_cli("init", str(feather_project.directory / "exports"))
        assert "Green tea" in capsys.readouterr().out
        config = feather_project.config
        assert (config.transactions.basket, config.transactions.product) == (["Receipt"], "SKU")
        catalogue = read_catalogue(find_section_exports(config, config.products), config.products)
        assert catalogue["name"].to_pylist() == ["Green tea"]

        write_feather(feather_project, "labels.feather", {"receipt": 1, "y": True})
        task = {"path": "exports/labels.feather", "basket": "receipt", "label": "y"}
        config = feather_project.update_config(tasks={"t": task}).config
        exports = find_section_exports(config, config.tasks["t"])
        assert read_labels(exports, config.tasks["t"], "t").rows["label"].to_pylist() == [1]


def test_registered_format_gets_the_shared_error_messages(feather_project):
    write_feather(feather_project, "sales.feather", {"receipt": 1})
    with register_format(FEATHER):
        with pytest.raises(BasketryError, match='has no column "sku"'):
            parse_exports(feather_project)
        feather_project.write_export("sales.feather", "not Feather")
        with pytest.raises(BasketryError, match="cannot be read"):
            parse_exports(feather_project)


def test_built_in_formats_have_readers_and_distinct_extensions():
    assert all(isinstance(create_reader(entry), ExportReader) for entry in FILE_FORMATS)
    extensions = [extension for entry in FILE_FORMATS for extension in entry.extensions]
    assert len(extensions) == len(set(extensions))
