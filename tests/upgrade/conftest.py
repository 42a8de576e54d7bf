from tests.support.fixtures import client, history, lab  # noqa: F401
