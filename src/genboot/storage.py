"""Saved files: named arrays and a JSON description, in safetensors, so opening runs no code."""

import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import Any

from genboot.arrays import Array
from genboot.errors import GenbootError

FORMAT_VERSION = 2
_REMEDY = "Use an intact file that genboot saved, or run the job and save it again."


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace `path` whole or not at all, even when interrupted."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                partial.chmod(target.stat().st_mode)  # a private file stays private
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise GenbootError(
            f"Cannot write {path}: {error.strerror}. Check the folder, or choose another path."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def save(
    path: str | os.PathLike[str], description: dict[str, Any], arrays: dict[str, Array]
) -> None:
    """Write a description and its arrays, with the format version and a checksum."""
    import numpy as np
    import safetensors.numpy

    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {
        "genboot_format": str(FORMAT_VERSION),
        "description": text,
        "checksum": _checksum(text, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return what `save` wrote, refusing a damaged file or a newer format."""
    import safetensors

    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata.get("genboot_format", ""))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise GenbootError(
            f"Cannot read {path}: {error}. Check the path and its permissions."
        ) from error
    except safetensors.SafetensorError as error:
        raise GenbootError(
            f"{path} is truncated, damaged or not a genboot file. {_REMEDY}"
        ) from error
    text = metadata.get("description", "")
    if metadata.get("checksum") != _checksum(text, arrays):
        raise GenbootError(f"{path} is damaged: its contents do not match its checksum. {_REMEDY}")
    return json.loads(text), arrays


def under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Name a part's arrays so that they can share a file with others."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """The inverse of `under`."""
    start = f"{prefix}/"
    return {k.removeprefix(start): array for k, array in arrays.items() if k.startswith(start)}


def _check_version(path: str | os.PathLike[str], version: str) -> None:
    if not version.isdecimal():
        raise GenbootError(f"{path} is not a genboot file. {_REMEDY}")
    if int(version) > FORMAT_VERSION:
        raise GenbootError(
            f"{path} has the newer format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade genboot."
        )


def _checksum(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
