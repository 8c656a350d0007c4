"""A saved model as an MLflow model: a code file, safetensors and a list of requirements, with no pickle."""

import io
import shutil
import tempfile
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

from lagrange_consistency.studies.tracking.store import Store, library

NAME = "model"
REQUIREMENTS = (
    *("numpy", "pandas", "pillow", "platformdirs", "pyarrow", "pydicom", "python-calamine"),
    *("safetensors", "timm", "torch", "torchvision"),
)
"""What predicting imports. The package itself is not on PyPI, so it travels with the model."""


def log_model(store: Store, experiment: str, run_id: str, weights: Path) -> None:
    """Log `weights` as the run's model, or complete an attempt that was cut short."""
    from mlflow.entities import LoggedModelOutput

    earlier = store.call("search_logged_models", [experiment], f"source_run_id = '{run_id}'")
    model = next((each for each in earlier if each.name == NAME), None)
    model_id = (model or store.call("create_logged_model", experiment, NAME, run_id)).model_id
    with tempfile.TemporaryDirectory() as scratch:
        folder = _save(Path(scratch), weights, run_id, model_id)
        # Seven files, each a request: allow for that as for another megabyte.
        store.call("log_model_artifacts", model_id, str(folder), size=weights.stat().st_size + 10**6)
    store.call("finalize_logged_model", model_id, "READY")
    outputs = model and store.call("get_run", run_id).outputs
    if not (outputs and outputs.model_outputs):
        store.call("log_outputs", run_id, [LoggedModelOutput(model_id, 0)])


def _save(scratch: Path, weights: Path, run_id: str, model_id: str) -> Path:
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    weights = shutil.copyfile(weights, scratch / "weights.safetensors")  # MLflow reads its path as a URI
    package = scratch / "lagrange_consistency.zip"
    package.write_bytes(_package())
    params = ParamSchema([ParamSpec("repair", "boolean", False)])
    signature = ModelSignature(Schema([ColSpec("string", "image")]), params=params)
    library().pyfunc.save_model(
        str(scratch / NAME),
        python_model=str(Path(__file__).with_name("pyfunc.py")),
        artifacts={"weights": str(weights), "package": str(package)},
        pip_requirements=_requirements(),
        mlflow_model=Model(run_id=run_id, model_id=model_id, signature=signature),
    )
    return scratch / NAME


@cache
def _requirements() -> list[str]:
    return [f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS]


@cache
def _package() -> bytes:
    """The source as one importable archive, since a server takes a request for each file."""
    root, buffer = Path(__file__).parents[2], io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(root.rglob("*.py")):
            archive.write(file, file.relative_to(root.parent))
    return buffer.getvalue()
