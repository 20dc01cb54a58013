"""Which files an ingestion run reads and withdraws. These tests start no Spark session."""

import os

import pytest

from basketry.jobs.ingestion.file_manifest import find_section_exports, plan_ingestion
from basketry.workspace.metadata import FileManifest
from tests.support.project import ProjectFixture


@pytest.fixture
def plan_run(tmp_path):
    """A function that writes files, oldest first, and plans one run against a shared manifest.

    It returns the pending source files and the source ids that they replace.
    """
    project = ProjectFixture(tmp_path).set_column_mapping(layout="baskets")
    manifest = FileManifest()

    def write_and_plan(files, **overrides):
        for modified_at, (file_name, content) in enumerate(files.items()):
            os.utime(project.write_export(file_name, content), (modified_at, modified_at))
        config = project.update_config(transactions=overrides).config
        exports = find_section_exports(config, config.transactions)
        plan = plan_ingestion(manifest, exports, config.transactions)
        source_files = [file.source_file.removeprefix("exports/") for file in plan.pending_files]
        return source_files, plan.withdrawn_source_ids + plan.replaced_source_ids

    return write_and_plan


def test_changed_file_is_read_instead_of_its_archive_copy(plan_run):
    plan_run({"export": "a\n"})
    assert plan_run({"archive": "a\nb\n", "export": "a\nb\n"}) == (["export"], [1])


def test_adding_continues_after_a_file_repeats_earlier_contents(plan_run):
    source_files = [plan_run({"export": content}, changed_file="adds")[0] for content in "abac"]
    assert source_files == [["export"], ["export#2"], [], ["export#3"]]


def test_blank_export_withdraws_nothing(plan_run):
    plan_run({"export": "a\n"}, changed_file="replaces")
    assert plan_run({"export": "\r\n"}) == plan_run({"export": ""}) == ([], [])
    assert plan_run({"export": "b\n"}) == (["export"], [1])


def test_appended_file_with_new_settings_withdraws_its_previous_version(plan_run):
    plan_run({"export": "id,items\n1,a\n"})
    result = plan_run({"export": "id,items\n1,a\n2,b\n"}, header=True, basket="id")
    assert result == (["export"], [1])
