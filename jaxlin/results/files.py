"""The file of a saved fit: a ZIP of ``fit.json`` and the ``.npy`` arrays that it names."""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

FORMAT, VERSION = "jaxlin fit", 2
HEADER = "fit.json"


def write(contents: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """An earlier file is replaced whole or not at all."""
    arrays: dict[str, Any] = {}

    def stored(values: Any) -> Any:
        if isinstance(values, np.generic):
            return values.item()
        arrays[name := f"{len(arrays)}.npy"] = np.asarray(values, float)
        return {"array": name}

    contents = {"format": FORMAT, "version": VERSION, **contents}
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
