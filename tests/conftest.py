import matplotlib
import pytest
import torch
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from skodesr import MIORegressor
from skodesr.datasets import make_predator_prey

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def frames():
    return make_predator_prey()


@pytest.fixture(scope="session")
def fitted(frames):
    """Shared by many tests, so copy it before changing it."""
    return MIORegressor(random_state=0).fit(frames)
