import pytest

from kdstore.kernels.jit import engine as kernels


@pytest.fixture(autouse=True, scope="session")
def _compiled_by_default():
    kernels.mode = "always"


@pytest.fixture(params=["compiled", "uncompiled"])
def engine(request, monkeypatch):
    """Runs a test once with each kind of kernel."""
    monkeypatch.setattr(kernels, "mode", "always" if request.param == "compiled" else "never")
    return request.param
