"""Logs model files as a self-contained MLflow pyfunc model."""

import hashlib
import importlib.metadata
import importlib.resources
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import mlflow
from mlflow.models.model import ModelInfo

from basketry.config.schema import Config
from basketry.ml.model_spec import SERVING_WEIGHTS, ModelFiles, Weights, get_model_spec
from basketry.ml.registry.signatures import build_signature

REQUIRED_PACKAGES = ["mlflow", "numpy", "pandas", "pyarrow", "safetensors", "torch"]


def log_pyfunc_model(
    config: Config, model_name: str, files_by_weights: Mapping[Weights, ModelFiles]
) -> ModelInfo:
    """Logs the files, the predictor's code and its signature to the active run.

    Returns the logged model, which is not registered yet.
    """
    spec = get_model_spec(model_name)
    packages = sorted([*REQUIRED_PACKAGES, *spec.family.extra_requirements])
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        for weights, files in files_by_weights.items():
            _write_files(root / weights, files)
        package_directory = _copy_package(spec.predictor.rpartition(".")[0], root)
        schema = spec.build_prediction_schema(config, files_by_weights[SERVING_WEIGHTS])
        # The explicit signature makes an input example unnecessary.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        model_info: ModelInfo = mlflow.pyfunc.log_model(
            name=model_name,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={weights: str(root / weights) for weights in files_by_weights},
            code_paths=[str(package_directory)],
            model_config={
                "model": spec.family.name,
                "package": package_directory.name,
                "predictor": spec.relative_predictor_path,
                "timezone": (config.orders or config.transactions).timezone,
            },
            signature=build_signature(schema),
            pip_requirements=[_pin_requirement(package) for package in packages],
        )
    return model_info


def _copy_package(package_name: str, output_directory: Path) -> Path:
    """Copies the modules of a flat package, and returns the directory of the copy.

    The copy is named by a hash of its content, so that it shadows neither basketry nor the code of
    another model version in the same process.
    """
    sources = {
        source.name: source.read_bytes()
        for source in importlib.resources.files(package_name).iterdir()
        if source.name.endswith(".py")
    }
    digest = hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
    package_directory = output_directory / f"basketry_models_{digest[:12]}"
    _write_files(package_directory, sources)
    return package_directory


def _write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)


def _pin_requirement(package: str) -> str:
    """Omits a local version label such as +cpu, which only torch's own index serves."""
    return f"{package}=={importlib.metadata.version(package).split('+')[0]}"
