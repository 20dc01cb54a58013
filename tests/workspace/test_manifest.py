"""Publishing and reading stage records."""

import json

import pytest

from basketry.errors import BasketryError
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import ExamplesMetadata, FileManifest, FileState, IngestMetadata
from tests.support.project import ProjectFixture


@pytest.fixture
def workspace(tmp_path):
    return ProjectFixture(tmp_path).workspace


def test_publishing_stores_the_record_and_clears_unpublished_tables(workspace):
    record = StageRecord({"transactions": 3}, "fingerprint", IngestMetadata(revision="a"))
    workspace.set_unpublished_tables({"transactions": 2})
    workspace.publish_record(record)
    assert workspace.get_record(IngestMetadata) == record
    assert workspace.get_unpublished_tables() == {}


def test_republishing_replaces_versions_and_metadata_but_not_the_fingerprint(workspace):
    versions = {"transactions": 3, "rejected": 1}
    workspace.publish_record(StageRecord(versions, "fingerprint", IngestMetadata(revision="a")))
    workspace.republish_tables({"transactions": 4}, IngestMetadata(revision="b"))
    record = workspace.require_record(IngestMetadata)
    assert record.table_versions == {"transactions": 4, "rejected": 1}
    assert (record.fingerprint, record.metadata.revision) == ("fingerprint", "b")


def test_missing_record_error_names_the_command_to_run(workspace):
    assert workspace.get_record(ExamplesMetadata) is None
    with pytest.raises(BasketryError, match="Run `basketry finetune`"):
        workspace.require_record(ExamplesMetadata)


def test_first_write_upgrades_the_format(workspace):
    assert not workspace.has_format_1_origin()
    workspace.write_file("published.json", b'{"format": 1, "stages": {}, "unfinished": {}}')
    workspace.set_unpublished_tables({})
    assert json.loads((workspace.root / "published.json").read_text())["format"] == 2
    assert workspace.has_format_1_origin()


def test_export_names_follow_a_move(tmp_path):
    project = ProjectFixture(tmp_path / "old").update_config(workspace="state/workspace")
    state = FileState(change_token="", digest="", byte_count=1, source_file="first name")
    files = dict.fromkeys([f"{project.directory}/exports/a/today.csv", "/other/b.csv"], state)
    metadata = IngestMetadata(transaction_manifest=FileManifest(files=files))
    project.workspace.publish_record(StageRecord({}, "", metadata))

    moved = ProjectFixture.open_existing(project.directory.rename(tmp_path / "new"))
    moved_files = moved.workspace.require_record(IngestMetadata).metadata.transaction_manifest.files
    assert moved_files == {f"{moved.directory}/exports/a/today.csv": state, "/other/b.csv": state}
