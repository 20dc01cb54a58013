"""A user's project directory: exports, a config and a workspace."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import tomlkit

from basketry.cli.app import main
from basketry.config.loader import load_config
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace

REPOSITORY_ROOT = Path(__file__).parents[2]
CSV_HEADER = "receipt,sku,qty,time,customer,store\n"
COLUMN_MAPPING = {
    "path": "exports",
    "basket": "receipt",
    "product": "sku",
    "quantity": "qty",
    "timestamp": "time",
    "customer": "customer",
    "store": "store",
}
TRANSACTION_COLUMNS = [
    "basket_id",
    "product_id",
    "quantity",
    "timestamp",
    "customer_id",
    "store_id",
]
PROCESS_TIMEOUT_SECONDS = 900


class ProjectFixture:
    """Without `settings`, creates an empty `exports` directory and a config in `directory`."""

    def __init__(self, directory, settings=None):
        self.directory = Path(directory)
        self.config_path = self.directory / "basketry.toml"
        self.settings = settings or {"transactions": dict(COLUMN_MAPPING)}
        if settings is None:
            (self.directory / "exports").mkdir(parents=True, exist_ok=True)
            self.update_config()

    @classmethod
    def open_existing(cls, directory):
        """Reads the project's config, and writes nothing."""
        return cls(directory, tomlkit.parse((directory / "basketry.toml").read_text()).unwrap())

    @property
    def config(self):
        return load_config(self.config_path)

    @property
    def workspace(self):
        return Workspace(self.config)

    def update_config(self, **sections):
        """Merges each section's keys into the config. A value of None removes the key."""
        for name, values in sections.items():
            if isinstance(values, dict):
                merged = self.settings.get(name, {}) | values
                values = {key: value for key, value in merged.items() if value is not None}
            self.settings[name] = values
        self.config_path.write_text(tomlkit.dumps(self.settings))
        return self

    def set_column_mapping(self, **mapping):
        """Replaces the whole [transactions] section."""
        self.settings["transactions"] = {"path": "exports"} | mapping
        return self.update_config()

    def copy_without_models(self, directory):
        """Copies the exports and tables, but not MLflow's store and artifacts."""
        shutil.copytree(
            self.directory, directory, ignore=shutil.ignore_patterns("mlflow"), dirs_exist_ok=True
        )
        return ProjectFixture(directory).update_config(**self.settings)

    def copy_with_models(self, directory):
        """Copies the whole project, as `cp -a` does."""
        shutil.copytree(self.directory, directory, dirs_exist_ok=True)
        return ProjectFixture.open_existing(Path(directory))

    def write_export(self, name, content):
        file = self.directory / "exports" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def write_sales(self, name, *lines):
        """Each line is `receipt sku [quantity [day]]`, where `day` is a day of March 2024."""
        rows = []
        for line in lines:
            receipt, sku, quantity, day = [*line.split(), "1", "1"][:4]
            timestamp = f"2024-03-{int(day):02} 10:00"
            rows.append(f"{receipt},{sku},{quantity},{timestamp},c{receipt},north\n")
        return self.write_export(name, CSV_HEADER + "".join(rows))

    def read_table(self, name):
        """Returns the latest version as a list of dicts, through `deltalake`, as a user would."""
        version = delta_tables.get_latest_version(self.workspace, name)
        return delta_tables.read_table(self.workspace, name, version).to_pylist()

    def read_rows(self, name, *columns):
        """Returns sorted tuples of `columns`, which default to TRANSACTION_COLUMNS."""
        columns = columns or TRANSACTION_COLUMNS
        rows = (tuple(row[column] for column in columns) for row in self.read_table(name))
        return sorted(rows, key=repr)

    def list_purchases(self):
        """Returns a sorted "basket product" string for each row of `transactions`."""
        rows = self.read_rows("transactions", "basket_id", "product_id")
        return [f"{basket_id} {product_id}" for basket_id, product_id in rows]

    def get_table_versions(self):
        names = (table.name for table in (self.workspace.root / "tables").glob("*"))
        return {name: delta_tables.get_latest_version(self.workspace, name) for name in names}

    def run_cli(self, *arguments):
        """Runs `basketry ARGUMENTS` on this project, in the test process."""
        main([*map(str, arguments), "--config", str(self.config_path)])

    def build_environment(self, **extra):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MLFLOW", "AIRFLOW"))
        }
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return inherited | {"PATH": path, "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"} | extra

    def run_process(self, *command, **environment):
        return subprocess.run(
            [str(argument) for argument in command],
            cwd=self.directory,
            env=self.build_environment(**environment),
            capture_output=True,
            text=True,
            timeout=PROCESS_TIMEOUT_SECONDS,
        )

    def kill_at_commit(self, command, table):
        """Runs `basketry command`, and kills it once it has committed the table's next version."""
        log_directory = self.workspace.root / "tables" / table / "_delta_log"
        commit_file = log_directory / f"{self.get_table_versions()[table] + 1:020}.json"
        with subprocess.Popen(
            ["basketry", command],
            cwd=self.directory,
            env=self.build_environment(),
            start_new_session=True,
        ) as process:
            while not commit_file.exists():
                assert process.poll() is None
                time.sleep(0.002)
            os.killpg(process.pid, signal.SIGKILL)


def generate_export(basket_count=1500, day_count=30, first_day=0, seed=0):
    """Returns CSV text. Each basket samples one of ten groups: group G has the ids 0G0 to 0G5."""
    rng = random.Random(seed)
    lines = []
    for index in range(basket_count):
        day = first_day + index * day_count // basket_count
        timestamp = datetime(2024, 3, 1) + timedelta(days=day, hours=rng.randrange(8, 20))
        group, store = rng.randrange(10), rng.choice(["north", "south"])
        customer = f"shopper{rng.randrange(200)}"
        for item in rng.sample(range(6), rng.randint(1, 4)):
            sku = f"0{group}{item}"
            lines.append(f"r{day}-{index},{sku},1,{timestamp},{customer},{store},Item [b]{sku}\n")
    return CSV_HEADER.replace("\n", ",name\n") + "".join(lines)
