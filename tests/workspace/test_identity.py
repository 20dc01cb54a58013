"""Telling a moved workspace from a copied one."""

import shutil

import pytest

from basketry.workspace.identity import load_identity
from basketry.workspace.manifest import Workspace
from tests.support.project import ProjectFixture


@pytest.fixture
def original(tmp_path):
    return ProjectFixture(tmp_path / "original")


def test_rename_and_symbolic_link_keep_the_id(original, tmp_path):
    identity = load_identity(original.workspace)
    (tmp_path / "link").symlink_to(original.directory)
    assert load_identity(ProjectFixture.open_existing(tmp_path / "link").workspace) == identity
    moved = ProjectFixture.open_existing(original.directory.rename(tmp_path / "moved"))
    assert load_identity(moved.workspace).id == identity.id


@pytest.mark.parametrize(("host", "is_copy"), [(None, False), ("another-host", True)])
def test_invisible_original_counts_as_moved_only_on_its_own_host(
    original, tmp_path, monkeypatch, host, is_copy
):
    original_id = load_identity(original.workspace).id
    copy = original.copy_with_models(tmp_path / "copy")
    shutil.rmtree(original.directory)
    if host:
        monkeypatch.setattr("socket.gethostname", lambda: host)
    identity = load_identity(copy.workspace)
    assert identity == load_identity(copy.workspace)
    assert (original_id not in identity.list_owner_ids(is_store_private=False)) == is_copy


def test_copy_and_move_on_an_object_store(original, tmp_path):
    def open_workspace(name):
        location = f"memory://{tmp_path.name}/{name}"
        return Workspace(original.config.model_copy(update={"workspace": location}))

    original_id = load_identity(open_workspace("a")).id
    filesystem, path = open_workspace("a").resolve_path("identity/workspace.json")
    for name in ("copy", "moved"):
        open_workspace(name).write_file("identity/workspace.json", filesystem.cat_file(path))
    assert load_identity(open_workspace("copy")).original_ids == [original_id]
    filesystem.rm_file(path)
    assert load_identity(open_workspace("moved")).former_ids == [original_id]
