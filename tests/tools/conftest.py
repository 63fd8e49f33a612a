from tests.cache.conftest import command  # noqa: F401
