"""A saved model is logged as a code file, safetensors and a list of requirements, with no pickle."""

import io
import json
import re
import shutil
import tempfile
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import safetensors

from lagrange_consistency import collector
from lagrange_consistency.studies.tracking.isolation import isolated
from lagrange_consistency.studies.tracking.store import Store, library

NAME = "model"
REQUIREMENTS = (
    *("filelock", "imagecodecs", "loky", "numpy", "oxidd", "pandas", "pillow", "platformdirs", "pyarrow"),
    *("pydantic", "pydicom", "python-calamine", "pyyaml", "safetensors", "scikit-learn", "scipy", "timm"),
    *("huggingface-hub", "torch", "torchvision"),
)
"""The packages that predicting imports. This package is not on PyPI, so it travels with the model."""
_PATIENTS = "seen_patients"  # hashes of patient ids, which anyone can reverse by trying every likely id
_BUSY = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED", "RESOURCE_EXHAUSTED")
_OVERHEAD = 10**6  # bytes: a model is seven files, and their requests take about as long as a megabyte


def log_model(store: Store, experiment: str, run_id: str, weights: Path, local: bool) -> None:
    """Log the saved model `weights` for a run, or complete an attempt that was cut short.

    Unless the store is `local`, the copy leaves out the hashes of patient ids. A model that needs its
    author's own code cannot load by itself, so it is logged as a plain file under `model`.
    """
    from mlflow.entities import LoggedModelOutput

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "weights.safetensors"  # a plain name, since MLflow reads the path as a URI
        _copy(weights, copy, local)
        size = copy.stat().st_size + _OVERHEAD
        if _needs_own_code(copy):
            store.call("log_artifact", run_id, str(copy), NAME, size=size)
            return
        model_id = _logged_model_id(store, experiment, run_id)
        with isolated():
            folder = str(_save(Path(scratch), copy, run_id, model_id))
        if model_id is None:
            store.call("log_artifacts", run_id, folder, NAME, size=size)
            return
        store.call("log_model_artifacts", model_id, folder, size=size)
    store.call("finalize_logged_model", model_id, "READY")
    outputs = store.call("get_run", run_id).outputs
    if not (outputs and outputs.model_outputs):
        store.call("log_outputs", run_id, [LoggedModelOutput(model_id, 0)])


def prepare() -> None:
    """Do the slow imports and the packing that the first model would otherwise wait for."""
    with isolated(), collector.paused(), tempfile.TemporaryDirectory() as scratch:
        (weights := Path(scratch) / "weights.safetensors").touch()
        _save(Path(scratch), weights, "", None)


def _copy(weights: Path, copy: Path, local: bool) -> None:
    if local:
        shutil.copyfile(weights, copy)
        return
    from safetensors.torch import save_file  # only here, since torch takes seconds to import

    with safetensors.safe_open(weights, "pt") as file:
        names = set(file.keys()) - {_PATIENTS}
        save_file({name: file.get_tensor(name) for name in names}, copy, file.metadata())


def _needs_own_code(weights: Path) -> bool:
    with safetensors.safe_open(weights, "np") as file:
        return bool(json.loads(file.metadata()["lagrange_consistency"]).get("needs"))


def _logged_model_id(store: Store, experiment: str, run_id: str) -> str | None:
    """Find or create the run's logged model. Return None if the server has no logged models, as MLflow 2."""
    from mlflow.exceptions import MlflowException, RestException

    try:
        earlier = store.call("search_logged_models", [experiment], f"source_run_id = '{run_id}'")
        model = next((each for each in earlier if each.name == NAME), None)
        return str((model or store.call("create_logged_model", experiment, NAME, run_id)).model_id)
    except MlflowException as error:
        # Servers refuse an unknown endpoint in JSON or in HTML. One that is only busy is asked again later.
        in_json = isinstance(error, RestException) and error.json.get("error_code") not in _BUSY
        if in_json or re.search(r"failed with error code (?:40[0-5]|410|501)", str(error)):
            return None
        raise


def _save(scratch: Path, weights: Path, run_id: str, model_id: str | None) -> Path:
    """Write an MLflow model that holds `weights` into `scratch`, and return its folder."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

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
    """Return this package's source as one importable zip file, since each file would cost a request."""
    root, buffer = Path(__file__).parents[2], io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(root.rglob("*.py")):
            archive.write(file, file.relative_to(root.parent))
    return buffer.getvalue()
