from collections.abc import Iterator
from contextlib import contextmanager

from podsteward.core.errors import Problem
from podsteward.kube.errors import ApiError, Forbidden, Unauthorized


@contextmanager
def in_plain_words() -> Iterator[None]:
    """Gives a failure of the API server its remedy."""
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
