"""Turns the API server's failures into messages for a person."""

from collections.abc import Iterator
from contextlib import contextmanager

from podsteward.core.errors import Problem
from podsteward.kube.errors import ApiError, Forbidden, Unauthorized


@contextmanager
def in_plain_words() -> Iterator[None]:
    """Turn a failure of the API server into a Problem with a remedy."""
    try:
        yield
    except Unauthorized:
        raise Problem("the API server rejects the kubeconfig's credentials; log in again") from None
    except Forbidden as error:
        raise Problem(f"{error}. Use an account that has this right") from None
    except ApiError as error:
        raise Problem(
            f"{error}. Check that `kubectl version` works, and shows 1.30 or newer"
        ) from None
