"""A sample of PyTorch's op database, over every dtype. op_database.py runs all of it."""

from torch.testing._internal.common_methods_invocations import op_db

from tests.python.torch.op_database import run


def test_single_calls_give_eagers_results_and_errors():
    counts, wrong = run(op_db[::6], samples=2)
    assert wrong == []
    assert counts["ops"] >= 35
    assert counts["refused"] >= 20


def test_traced_samples_have_no_wrong_result():
    counts, wrong = run(op_db[::4], samples=2, traced=True)
    assert wrong == []
    assert counts["ops"] >= 50
