"""OpenMP's limits, PyTorch's number of threads, and workers that are forked."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import frit


def run(script, **environment):
    subprocess.run(
        [sys.executable, "-c", script], check=True, timeout=120, env=os.environ | environment
    )


@pytest.mark.parametrize(
    "limit", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_THREAD_LIMIT": "3"}, {"OMP_DYNAMIC": "true"}]
)
def test_products_end_when_openmp_grants_fewer_threads(limit):
    script = """
import frit, numpy as np
x = (np.arange(300 * 300, dtype="f4") % 7).reshape(300, 300)
assert (frit.jit(lambda x: x @ x)(x) == np.einsum("ij,jk", x, x)).all()
"""
    run(script, OMP_NUM_THREADS=str(4 * os.cpu_count()), **limit)


def test_many_callers_multiply_at_once():
    product = frit.jit(lambda x: x @ x)
    start, right = threading.Barrier(300), []

    def work(number):
        x = np.full((150, 150), number, np.float64)
        start.wait()
        right.append((product(x) == 150 * number**2).all())

    threads = [threading.Thread(target=work, args=(number,)) for number in range(300)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 300


@pytest.mark.parametrize("wanted", [1, 5])
@pytest.mark.parametrize("function", [frit.tanh, lambda x: x @ x])
def test_a_new_thread_uses_as_many_threads_as_pytorch_was_given(wanted, function):
    f, x, seen = frit.jit(function), np.ones((500, 500), np.float32), []
    f(x)

    def work():
        before = set(os.listdir("/proc/self/task"))
        f(x)
        seen.extend([1 + len(set(os.listdir("/proc/self/task")) - before), torch.get_num_threads()])

    usual = torch.get_num_threads()
    torch.set_num_threads(wanted)
    try:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    finally:
        torch.set_num_threads(usual)
    assert seen == [wanted, wanted]


FORKS = """
import os, signal, numpy as np

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if work() else 1)
    return os.waitpid(child, 0)[1] == 0

def frit_works():
    import frit
    return (frit.jit(lambda x: x @ x + 1)(np.ones((500, 500), "f4")) == 501).all()
"""


def test_workers_and_their_children_use_frit_and_pytorch():
    script = """
import torch
torch.set_num_threads(2)

def torch_works():
    return torch.get_num_threads() == 2 and (torch.ones(1 << 20) * 2).sum() == 1 << 21

assert torch_works()
assert in_child(lambda: frit_works() and in_child(frit_works) and torch.get_num_threads() == 2)
assert in_child(lambda: in_child(frit_works))
assert frit_works()
assert in_child(lambda: frit_works() and in_child(torch_works) and torch_works())
assert frit_works() and torch_works()
"""
    run(FORKS + script)


def test_a_worker_that_brings_openmp_with_frit_has_threads():
    script = """
def uses_threads():
    before = len(os.listdir("/proc/self/task"))
    return frit_works() and len(os.listdir("/proc/self/task")) >= before + 2

assert in_child(lambda: uses_threads() and in_child(frit_works))
"""
    run(FORKS + script, OMP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
