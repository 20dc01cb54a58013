"""Registers placeholder model versions, for tests that need neither Spark nor training."""

import mlflow

from basketry.ml.model_spec import EVALUATION_WEIGHTS, SERVING_WEIGHTS

ALL_WEIGHTS = [SERVING_WEIGHTS, EVALUATION_WEIGHTS]
PLACEHOLDER_FILES = {"model.json": b'{"covariates": []}'}
SCORES = {
    "test": {"accuracy_at_10": 0.1, "decile_02_accuracy_at_10": 0.25},
    "ease": {"accuracy_at_10": 0.5, "decile_02_accuracy_at_10": 0.75},
}


def register_placeholder_version(registry, **tags):
    """Returns a new version with `tags`, in a run of its own."""
    files_by_weights = dict.fromkeys(ALL_WEIGHTS, PLACEHOLDER_FILES)
    with registry.start_run("train"):
        return registry.register_version(files_by_weights, tags)


def purge_deleted_runs(config):
    """Runs `mlflow gc` on the stores of `config`."""
    from mlflow.cli import gc

    arguments = [
        f"--backend-store-uri={config.tracking_uri}",
        f"--tracking-uri={config.tracking_uri}",
        f"--registry-store-uri={config.registry_uri}",
    ]
    gc.main(arguments, standalone_mode=False)


def register_named_version(registry, name, **tags):
    """Returns a new version whose files contain `name`. See `read_version_name`."""
    files = PLACEHOLDER_FILES | {"name.txt": name.encode()}
    with registry.start_run(registry.model_name):
        mlflow.log_text(name, "report.html")
        return registry.register_version(dict.fromkeys(ALL_WEIGHTS, files), tags)


def read_version_name(registry, version=None):
    """Downloads the name from `version`, which defaults to the champion."""
    files = registry.download_files(version or registry.require_champion(), SERVING_WEIGHTS)
    return files["name.txt"].decode()


def register_champions(registry, *names):
    """Promotes a new version for each of `names`, in order. Returns the versions."""
    versions = []
    for name in names:
        versions.append(register_named_version(registry, name))
        if registry.get_aliased_version("challenger"):
            registry.set_champion(versions[-1])
    return versions


def read_registry_state(registry):
    """Returns the aliases, and the tags of each version."""
    aliases = registry.client.get_registered_model(registry.registered_name).aliases
    return aliases, {version.version: version.tags for version in registry.list_versions()}
