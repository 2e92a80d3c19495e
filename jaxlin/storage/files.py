"""The file of a saved fit: a ZIP of ``fit.json`` and the ``.npy`` arrays that it names."""

import io
import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlin.fitting.results import Fit
from jaxlin.models.model import ModelLike, as_model
from jaxlin.storage.contents import WrongModel, contents_of, fit_from, upgraded

FORMAT, VERSION = "jaxlin fit", 2
HEADER = "fit.json"


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    if isinstance(fit.status, jax.Array | np.ndarray):
        raise ValueError("a traced fit, or a batch of fits, cannot be saved; save one at a time")
    arrays: dict[str, Any] = {}

    def stored(values: Any) -> Any:
        if isinstance(values, np.generic):
            return values.item()
        arrays[name := f"{len(arrays)}.npy"] = np.asarray(values, float)
        return {"array": name}

    contents = {"format": FORMAT, "version": VERSION, **contents_of(fit)}
    header = json.dumps(contents, default=stored, allow_nan=False)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written, since its folder does not exist")
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            if target.is_file():
                temporary.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(HEADER, header)
                for name, array in arrays.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], model: ModelLike | None = None) -> Fit:
    """Read a fit that ``fit.save`` wrote. Nothing in the file is run as code.

    Args:
        model: needed if the loss or a penalty is your own. The loss has to compute what it did.

    Raises:
        ValueError: if the file is damaged or from a newer jaxlin, or the model is not the fit's.
    """
    given, data = None if model is None else as_model(model), Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:

            def member(name: str) -> bytes:
                if archive.getinfo(name).file_size > len(data):  # none is compressed
                    raise ValueError(f"{name} is larger than the whole file")
                return archive.read(name)

            def restored(value: dict[str, Any]) -> Any:
                if set(value) != {"array"}:
                    return value
                return np.load(io.BytesIO(member(value["array"])), allow_pickle=False)

            header = json.loads(text := member(HEADER))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if (version := header["version"]) <= VERSION:
                return fit_from(upgraded(json.loads(text, object_hook=restored)), given)
    except (WrongModel, ImportError):
        raise
    except Exception as error:  # damage can show itself at any step
        raise ValueError(
            f"{path} is not a fit saved by jaxlin, or is truncated or damaged "
            f"({type(error).__name__}: {error})"
        ) from error
    raise ValueError(
        f"{path} has format version {version}, from a newer jaxlin, and this one reads up to "
        f"version {VERSION}; upgrade jaxlin"
    )
