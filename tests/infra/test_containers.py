"""Static checks of the container files. No engine is needed, and none is started."""

import re
import shutil

import yaml

from basketry.config.loader import load_config
from tests.support.project import REPOSITORY_ROOT

COMPOSE = (REPOSITORY_ROOT / "infra" / "compose.yaml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


def test_no_secret_has_a_default_and_no_port_is_open_beyond_loopback():
    references = set(re.findall(r"\$\{(.*?)\}", COMPOSE))
    assert {name for name in references if not name.endswith(":?")} == {"BASKETRY_ALERT_URL:-"}
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            assert "${" in value or not re.search("PASSWORD|SECRET|KEY", name)
            assert not re.search(r"://[^/]*:[^$][^/]*@", value.replace(":?", ""))
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert set(service.get("depends_on", [])) <= SERVICES.keys()


def get_dependencies(service_name):
    direct = set(SERVICES[service_name].get("depends_on", []))
    return direct.union(*map(get_dependencies, direct))


def test_one_service_builds_the_image_and_no_service_pulls_it():
    (builder,) = (name for name, service in SERVICES.items() if "build" in service)
    assert SERVICES[builder]["pull_policy"] == "build"
    for name, service in SERVICES.items():
        if name != builder and service["image"] == SERVICES[builder]["image"]:
            assert service["pull_policy"] == "never"
            assert builder in get_dependencies(name)


def test_image_has_the_required_python_and_java():
    dockerfile = (REPOSITORY_ROOT / "infra" / "Dockerfile").read_text()
    python_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    assert re.findall(r"^FROM python:([\d.]+)", dockerfile, re.M) == [python_version]
    assert re.findall(r"\S+-jre-headless", dockerfile) == ["openjdk-25-jre-headless"]


def test_example_config_names_the_services(tmp_path):
    config = load_config(shutil.copy(REPOSITORY_ROOT / "infra" / "basketry.example.toml", tmp_path))
    assert config.spark.master in SERVICES["spark-worker"]["command"]
    assert f"--queues={config.airflow.gpu_queue}" in SERVICES["gpu-worker"]["command"]
    variable = config.alerts.urls[0].get_secret_value().removeprefix("env:")
    for name in ("worker", "gpu-worker", "dag-processor"):
        assert variable in SERVICES[name]["environment"]


def test_image_copies_existing_paths_and_does_not_run_as_root():
    dockerfile = (REPOSITORY_ROOT / "infra" / "Dockerfile").read_text()
    copied_paths = [
        name for line in re.findall(r"^COPY (.*)", dockerfile, re.M) for name in line.split()[:-1]
    ]
    included_paths = (REPOSITORY_ROOT / ".dockerignore").read_text().replace("!", "").split()
    assert all(
        (REPOSITORY_ROOT / name).exists() and name in included_paths for name in copied_paths
    )
    assert re.findall(r"^USER (.*)", dockerfile, re.M) == ["basketry"]
