import pytest


@pytest.fixture
def make_rig(tmp_path):
    from tests.support.dask_rig import rigs

    with rigs(tmp_path) as make:
        yield make
