"""The id of a workspace, and the detection of moves and copies.

The identity file records where it was written. At any other location, the workspace has been moved
or copied. It then keeps the ids and locations that it had, which tell it apart from its original in
a shared MLflow store.
"""

import logging
import os
import socket
import uuid
from contextlib import suppress
from pathlib import Path

import fsspec
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from basketry.errors import BasketryError
from basketry.workspace.manifest import Workspace

logger = logging.getLogger(__name__)

IDENTITY_DIRECTORY = "identity"
IDENTITY_FILE = f"{IDENTITY_DIRECTORY}/workspace.json"


class WorkspaceIdentity(BaseModel):
    """The content of `IDENTITY_FILE`. The field names are stored keys."""

    model_config = ConfigDict(defer_build=True)

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    location: str
    host: str | None = None
    """None on S3, like `inode`."""
    inode: int | None = None
    """That of `IDENTITY_DIRECTORY`. A rename preserves it, and a copy does not."""
    former_ids: list[str] = Field(default_factory=list)
    """The ids that this workspace had before it was moved."""
    former_locations: list[str] = Field(default_factory=list)
    original_ids: list[str] = Field(default_factory=list)
    """The ids of the workspaces that this one is a direct or indirect copy of."""
    original_locations: list[str] = Field(default_factory=list)

    def list_owner_ids(self, is_store_private: bool) -> list[str]:
        """Returns the ids that mark a resource in an MLflow store as this workspace's.

        A private store is inside the workspace, so a copy has its own copy of every resource.
        """
        return [self.id, *self.former_ids, *(self.original_ids if is_store_private else ())]


def normalize_location(location: str) -> str:
    """Returns a URI unchanged, and a path without symbolic links."""
    return location if "://" in location else os.path.realpath(location)


def load_identity(workspace: Workspace) -> WorkspaceIdentity:
    """Returns the identity. It is stored on first use, and updated after a move or a copy."""
    location = normalize_location(workspace.location)
    identity = _read_identity(location)
    if identity and identity.location == location:
        return identity
    # A reader of the workspace may lack write permission.
    with suppress(OSError), workspace.acquire_lock(f"{IDENTITY_DIRECTORY}/workspace"):
        identity = _read_identity(location)
        if not identity or identity.location != location:
            identity = _derive_identity(identity, location)
            workspace.write_file(IDENTITY_FILE, identity.model_dump_json(indent=1).encode())
        return identity
    return _derive_identity(identity, location)


def _derive_identity(stored: WorkspaceIdentity | None, location: str) -> WorkspaceIdentity:
    """Returns the identity of the workspace at `location`, whose file contains `stored`."""
    identity = WorkspaceIdentity(location=location)
    if "://" not in location:
        identity.host, identity.inode = socket.gethostname(), _get_inode(location)
    if stored is None:
        return identity
    identity.original_ids = stored.original_ids
    identity.original_locations = stored.original_locations
    locations = list(dict.fromkeys([*stored.former_locations, stored.location]))
    if _is_copy(stored, identity):
        identity.original_ids = [*stored.original_ids, *stored.former_ids, stored.id]
        identity.original_locations = [*stored.original_locations, *locations]
        logger.info("%s is a copy of %s, and independent of it.", location, stored.location)
        return identity
    identity.former_ids, identity.former_locations = stored.former_ids, locations
    if identity.inode is not None and identity.inode == stored.inode:
        identity.id = stored.id
    else:
        # Two copies of a deleted workspace both look moved, and must not share an id.
        identity.former_ids = [*stored.former_ids, stored.id]
    logger.info("%s has been moved from %s.", location, stored.location)
    return identity


def _is_copy(stored: WorkspaceIdentity, current: WorkspaceIdentity) -> bool:
    """Returns whether the workspace that wrote `stored` still exists, or may exist, elsewhere."""
    with suppress(OSError):
        if Path(stored.location).samefile(current.location):  # Two mounts of one directory.
            return False
    try:
        original = _read_identity(stored.location)
    except OSError, ImportError, BasketryError:
        return True
    if original and stored.id in original.list_owner_ids(is_store_private=False):
        return True
    # The disk of another host cannot be inspected. Assuming a move could take over the models of
    # a production workspace, whereas assuming a copy changes nothing.
    return stored.host not in (None, socket.gethostname()) and stored.inode != current.inode


def _read_identity(location: str) -> WorkspaceIdentity | None:
    uri = f"{location}/{IDENTITY_FILE}"
    try:
        if "://" not in location:
            return WorkspaceIdentity.model_validate_json(Path(uri).read_bytes())
        filesystem, path = fsspec.url_to_fs(uri, use_listings_cache=False)
        return WorkspaceIdentity.model_validate_json(filesystem.cat_file(path))
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValidationError:
        raise BasketryError(f"{uri} is corrupt. Restore it from a backup.") from None


def _get_inode(location: str) -> int | None:
    with suppress(OSError):
        return Path(location, IDENTITY_DIRECTORY).stat().st_ino
    return None
