import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests leave the user's cache alone, and share their measurements with each other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EQSAT_OPT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
