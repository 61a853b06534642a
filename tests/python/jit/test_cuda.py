"""frit.jit on arrays in the memory of the stand-in CUDA driver."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import frit
from frit._support.devices import libraries_for

DRIVER = Path(frit.__file__).parents[2] / "standin" / "libcuda.so.1"
CUDA = 2


class View(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def address_in(capsule, name):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
    return pointer(capsule, name)


def view_of(capsule):
    return View.from_address(address_in(capsule, b"dltensor"))


def call(name, *arguments):
    assert getattr(ctypes.CDLL(str(DRIVER)), name)(*arguments) == 0, name


class GpuArray:
    """The least of an array library, for dense f32. It knows only unversioned DLPack."""

    def __init__(self, host):
        self.host, self.address = host, ctypes.c_uint64()
        size = ctypes.c_size_t(host.nbytes)
        call("cuMemAlloc_v2", ctypes.byref(self.address), size)
        call("cuMemcpyHtoD_v2", self.address, ctypes.c_void_p(host.ctypes.data), size)

    def __dlpack__(self):
        capsule = self.host.__dlpack__()
        view = view_of(capsule)
        view.data, view.device[0] = self.address.value, CUDA
        return capsule

    def __array_namespace__(self):
        return self

    def from_dlpack(self, result):
        assert result.__dlpack_device__() == (CUDA, 0)
        capsule = result.__dlpack__()
        view = view_of(capsule)
        host = np.empty(view.shape[: view.rank], np.float32)
        source, size = ctypes.c_uint64(view.data), ctypes.c_size_t(host.nbytes)
        call("cuMemcpyDtoH_v2", ctypes.c_void_p(host.ctypes.data), source, size)
        return host


def main():
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    step = frit.value_and_grad(lambda x, scale: (x * x).sum() * scale)
    for shape in [(3, 5), (40, 2)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        loss, dx = step(GpuArray(x), 0.5)
        assert_allclose(loss, (x * x).sum() / 2, rtol=1e-6)
        assert_allclose(dx, x)
    assert step.stats.graph_compiles == 1
    assert_allclose(frit.jit(lambda x: x[[2, 0]])(GpuArray(x)), x[[2, 0]])


def test_arrays_on_a_gpu_are_computed_there():
    # In a process of its own, since PyTorch must not find this driver.
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "LD_LIBRARY_PATH": str(DRIVER.parent)}
    subprocess.run([sys.executable, __file__], check=True, env=os.environ | paths)


def test_the_wheels_that_are_loaded_suit_the_driver(tmp_path):
    old = ["libnvrtc-builtins.so.12.8", "libnvrtc.so.12", "libcublasLt.so.12", "libcublas.so.12"]
    new = ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"]
    for name in old + new:
        (tmp_path / name).touch()
    assert [x.name for x in libraries_for([12], [tmp_path])] == old
    assert [x.name for x in libraries_for([13, 12], [tmp_path])] == new + old[2:]


def test_a_later_major_version_of_dlpack_is_refused():
    host = np.ones(3, np.float32)

    class Future:
        def __dlpack__(self, max_version):
            capsule = host.__dlpack__(max_version=max_version)
            ctypes.c_uint32.from_address(address_in(capsule, b"dltensor_versioned")).value = 2
            return capsule

    references = sys.getrefcount(host)
    with pytest.raises(frit.Error, match=r"comes in DLPack 2\.\d+, but frit reads only version 1"):
        frit.jit(lambda x: x + 1)(Future())
    assert sys.getrefcount(host) == references


if __name__ == "__main__":
    main()
