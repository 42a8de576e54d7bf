"""Reads the files that a user names, within a limit on their size."""

import sys
from pathlib import Path

from podsteward.core.documents import MAX_BYTES, Document, parse_documents
from podsteward.core.errors import Problem


def read_bytes(path: Path, *, what: str) -> bytes:
    """Read one byte past the limit at most, so that an endless file is refused at once."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Problem(f"cannot read the {what} {path}: {error.strerror}; check the path") from None


def read_documents(path: Path, *, what: str) -> list[Document]:
    return parse_documents(read_bytes(path, what=what), source=str(path))


def read_source(path: Path, *, what: str) -> list[Document]:
    """Read as kubectl's -f does: a file, a folder's YAML and JSON files, or `-` for standard input."""
    if str(path) == "-":
        return parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), source="stdin")
    files = sorted(filter(_is_document, path.glob("*"))) if path.is_dir() else [path]
    if not files:
        raise Problem(f"the folder {path} has no .yaml, .yml or .json file; name the {what} itself")
    return [document for file in files for document in read_documents(file, what=what)]


def _is_document(path: Path) -> bool:
    known = path.suffix.lower() in (".yaml", ".yml", ".json")
    return known and path.is_file() and path.stem != "kustomization"
