"""Options that run the backend's tests on a GPU, and share them among processes."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], help="PyTorch's default device")
    parser.addoption("--shard", default="0/1", metavar="I/N", help="run every Nth test, from I")


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(device): runs only if PyTorch's tensors are there")
    if device := config.getoption("--device", None):
        import torch

        torch.set_default_device(device)
        torch.backends.cudnn.allow_tf32 = False


def pytest_collection_modifyitems(config, items):
    device = config.getoption("--device", None) or "cpu"
    first, step = map(int, config.getoption("--shard", "0/1").split("/"))
    suited = [x for x in items if all(m.args == (device,) for m in x.iter_markers("only_on"))]
    chosen = suited[first::step]
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen


@pytest.fixture(autouse=True)
def usable_gpu(request):
    """After a failed assertion in a kernel, every later test would fail too, and hide the cause."""
    yield
    if request.config.getoption("--device", None) == "cuda":
        import torch

        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            request.session.shouldfail = f"{request.node.name} has made the GPU unusable"
            raise error
