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
