"""Opens the project that release cc00c0b wrote in storage format 1. See `fixtures/format_1`."""

import io
import json
import shutil
import tarfile
from contextlib import redirect_stdout
from pathlib import Path

import mlflow
import pandas as pd
import tomlkit
from deltalake import DeltaTable
from mlflow.pyfunc.model import PythonModelContext

from basketry.cli.app import main
from basketry.ml.model_spec import get_model_spec
from basketry.ml.registry.pyfunc_model import BasketryPythonModel

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format_1" / "workspace.tar.xz"


def read_expected_values():
    with tarfile.open(ARCHIVE) as archive:
        return json.load(archive.extractfile("expected.json"))


EXPECTED = read_expected_values()


class StoredProject:
    """A config, its exports and its workspace, accessed through the CLI, Delta and MLflow."""

    def __init__(self, root):
        self.root, self.config_path = root, root / "basketry.toml"
        self.database_path = root / "workspace" / "mlflow" / "mlflow.db"
        self._has_run_status = False

    @classmethod
    def extract_to(cls, directory):
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(directory)
        return cls(directory)

    def copy_to(self, directory):
        shutil.copytree(self.root, directory, dirs_exist_ok=True)
        return StoredProject(directory)

    def run_command(self, command):
        main([*command.split(), "--config", str(self.config_path)])

    def update_config(self, **sections):
        config = tomlkit.parse(self.config_path.read_text())
        for name, values in sections.items():
            config[name].update(values)
        self.config_path.write_text(tomlkit.dumps(config))

    def write_export(self, name, *lines):
        (self.root / "exports" / name).write_text("\n".join([*lines, ""]))

    def get_table_path(self, name):
        return str(self.root / "workspace" / "tables" / name)

    def get_table_versions(self):
        return {
            name: DeltaTable(self.get_table_path(name)).version() for name in EXPECTED["tables"]
        }

    def read_table(self, name):
        table = DeltaTable(self.get_table_path(name)).to_pyarrow_table(engine="datafusion")
        return normalize_rows(table.to_pylist())

    def connect_mlflow(self):
        """Also sets the global URIs, which resolve `models:/` URIs.

        The archive was written at another location, so a read-only command runs first.
        """
        if not self._has_run_status:
            with redirect_stdout(io.StringIO()):
                self.run_command("status")
            self._has_run_status = True
        uri = f"sqlite:///{self.database_path}"
        mlflow.set_tracking_uri(uri)
        mlflow.set_registry_uri(uri)
        return mlflow.MlflowClient()

    def get_aliases(self, model):
        aliases = self.connect_mlflow().get_registered_model(model).aliases
        return {alias: int(version) for alias, version in aliases.items()}

    def get_model_version(self, model, version):
        return self.connect_mlflow().get_model_version(model, str(version))

    def get_model_directory(self, model, version):
        return Path(self.connect_mlflow().get_model_version_download_uri(model, str(version)))

    def predict_with_stored_code(self, model, version):
        self.connect_mlflow()
        pyfunc = mlflow.pyfunc.load_model(f"models:/{model}/{version}")
        return pyfunc.predict(pd.DataFrame(EXPECTED["models"][model]["inputs"])).to_dict("list")

    def predict_with_current_code(self, model, version):
        directory = self.get_model_directory(model, version)
        model_config = mlflow.models.Model.load(directory).flavors["python_function"]["config"]
        context = PythonModelContext(
            {"served": str(directory / "artifacts" / "served")},
            model_config
            | {
                "package": "basketry.ml.models",
                "predictor": get_model_spec(model).relative_predictor_path,
            },
        )
        pyfunc = BasketryPythonModel()
        pyfunc.load_context(context)
        inputs = pd.DataFrame(EXPECTED["models"][model]["inputs"])
        return pyfunc.predict(context, inputs).to_dict("list")


def normalize_rows(rows):
    """Converts values as `expected.json` does, and sorts the rows by their non-float values."""
    rows = json.loads(json.dumps(rows, default=str))
    return sorted(rows, key=lambda row: repr(sorted(split_floats(row)[0].items())))


def split_floats(value, path=()):
    """Flattens nested lists and dicts into (exact leaves, float leaves), each keyed by path."""
    if isinstance(value, float):
        return {}, {path: value}
    if not (isinstance(value, dict | list) and value):
        return {path: value}, {}
    exact_leaves, float_leaves = {}, {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        item_exact, item_floats = split_floats(item, (*path, key))
        exact_leaves |= item_exact
        float_leaves |= item_floats
    return exact_leaves, float_leaves
