"""Drives the frit command as a user does, and judges its files with NumPy."""

import io
import os
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FRIT_BUILD", ROOT / "build"))
EXAMPLES = ROOT / "examples"
SOFTMAX = EXAMPLES / "softmax.frit"
PREDICTOR = EXAMPLES / "predictor.frit"
DTYPES = {
    "bool": "?",
    "u8": "u1",
    "i8": "i1",
    "i32": "i4",
    "i64": "i8",
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frit(*arguments, status=0, **options):
    """Returns what the command printed: its output on success, and its complaint otherwise."""
    done = subprocess.run([BUILD / "frit", *arguments], capture_output=True, timeout=120, **options)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def program(text):
    Path("p.frit").write_text("frit 1\n" + text)
    return "p.frit"


def files(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [f"{name}={name}.npy" for name in arrays]


def results(*arguments, **options):
    frit("run", *arguments, "--out", "out", **options)
    return {path.stem: np.load(path) for path in Path("out").iterdir()}


def npy_bytes(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "path",
    sorted([*EXAMPLES.glob("*.frit"), *ROOT.glob("bench/workloads/*.frit")]),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_examples_pass_their_check_on_random_inputs(path):
    printed = frit("run", path, "--check")
    assert "agrees with the reference" in printed
    assert "nan" not in printed.lower() and "ill-conditioned" not in printed
    assert not list(Path().iterdir())


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_check_that_judges_little_fails(device):
    chaos = program("""
        input x: f32[n]
        input steps: bool[t]
        y, i = while_loop(fn(y, i) { return i < t }, fn(y, i) { return cos(5 * y), i + 1 }, [x, 0])
        output x, y""")
    command = "run", chaos, "--check", "--device", device
    assert frit(*command, "--size=n=50", "--size=t=3").count("agrees") == 2
    complaint = frit(*command, "--size=n=50", "--size=t=60", "--out=out", status=1)
    assert "1 of 2 outputs cannot be judged" in complaint and "fewer iterations" in complaint
    assert not Path("out").exists()
    assert "no element was judged" in frit(*command, "--size=n=0", "--size=t=3", status=1)


@pytest.mark.parametrize("command", ["run", "run --device=reference", "bench"])
def test_an_endless_loop_stops_at_the_limit(command):
    path = program(
        "input x: f32[]\noutput y = while_loop(fn(y) { return y * y >= 0 }, fn(y) { return -y }, x)"
    )
    assert frit(*command.split(), path, "--max-iterations=25", status=1) == (
        "frit: p.frit:3:12: while_loop: still running after the limit of 25 iterations\n"
    )
    complaint = frit(*command.split(), path, "--max-iterations=-1", status=2)
    assert "--max-iterations must be a whole number, got '-1'" in complaint


def test_the_compile_report_goes_to_stderr():
    path = program("input x: f32[n]\ninput w: f32[n]\noutput dw = gradients(sum(x), w)")
    done = subprocess.run([BUILD / "frit", "run", path], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("frit: note: the gradient of w is zeros")


def test_bench_gives_a_kernel_in_a_loop_one_row():
    def rows(steps):
        return frit(
            "bench", EXAMPLES / "rnn.frit", f"--size=t={steps}", "--size=b=2", "--seconds=0"
        )

    assert rows(40).count("\n") < rows(2).count("\n") + 5


def test_bench_gives_a_kernel_of_a_streamed_head_one_row():
    printed = frit(
        "bench", EXAMPLES / "predictor.frit", "--size=b=512", "--size=s=128", "--seconds=0"
    )
    assert printed.count("(matmul)") == 3


def test_cpp_example_compiles_once():
    printed = subprocess.check_output([BUILD / "examples/predictor"], text=True)
    assert "dx f32[30, 200, 8]" in printed
    assert "graph compiles: 1" in printed


@pytest.mark.parametrize(
    "options", ["--device=cpu", "--device=reference", "--no-fuse", "--unfused=linear"]
)
@pytest.mark.parametrize("selected", [0, 1, 7, 15])
def test_predictor_matches_numpy(options, selected):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(3, 5, 8), (16, 8), (16,)])
    mask = rng.permutation(15).reshape(3, 5) < selected
    label = rng.integers(0, 16, selected)
    got = results(
        PREDICTOR, options, *files(bias=bias, w=w, label=label, mask=mask, x=x), "--check"
    )

    rows = x[mask].astype(float)
    p = softmax(rows @ w.T + bias)
    g = (p - np.eye(16)[label]) / max(selected, 1)
    dx = np.zeros(x.shape)
    dx[mask] = g @ w
    loss = -np.log(p[np.arange(selected), label]).mean() if selected else np.nan
    wanted = {"loss": loss, "dx": dx, "dw": g.T @ rows, "dbias": g.sum(0)}
    assert got.keys() == wanted.keys()
    for name, value in wanted.items():
        assert got[name].shape == np.shape(value)
        np.testing.assert_allclose(got[name], value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("version", "order", "byte_order"), [(1, "C", "<"), (2, "F", "<"), (3, "F", ">")]
)
def test_npy_forms_are_read(dtype, version, order, byte_order):
    x = np.arange(24).reshape(2, 3, 4).astype(byte_order + DTYPES[dtype], order=order)
    Path("x.npy").write_bytes(npy_bytes(x, (version, 0)))
    got = results(program(f"input x: {dtype}[a, b, c]\noutput x"), "x=x.npy")["x"]
    assert got.dtype == DTYPES[dtype]
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0, 2), (2, 3, *[1] * 62)])
@pytest.mark.parametrize(("version", "dtype", "order"), [(1, "<f8", "C"), (3, ">f8", "F")])
def test_extreme_shapes_come_through_a_pipe(shape, version, dtype, order):
    x = np.arange(2, 2 + np.prod(shape)).reshape(shape).astype(dtype, order)
    sizes = ", ".join(["a", "b", "c", *map(str, shape[3:])][: len(shape)])
    text = f"input x: f64[{sizes}]\noutput y = -x"
    got = results(program(text), "x=/dev/stdin", input=npy_bytes(x, (version, 0)))["y"]
    np.testing.assert_array_equal(got, -x, strict=True)


def test_a_pipe_holds_one_whole_array():
    arguments = "run", program("input x: f32[n, m]\noutput x"), "x=/dev/stdin"
    assert "truncated" in frit(*arguments, input=GOOD[:-1], status=1)
    assert "too long" in frit(*arguments, input=GOOD + GOOD, status=1)


def test_bf16_travels_as_f32_or_raw():
    text = program("input a: bf16[n]\ninput b: bf16[n]\noutput a, b")
    raw = np.array([0x3F80, 0xC049], np.uint16).view("V2")
    got = results(text, *files(a=np.array([1.003, 1.005], np.float32), b=raw))
    np.testing.assert_array_equal(got["a"], np.array([1, 1 + 2**-7], np.float32), strict=True)
    np.testing.assert_array_equal(got["b"], [1, -3.140625])


GOOD = npy_bytes(np.ones((2, 3), np.float32))
BAD_FILES = {
    "the file is empty": b"",
    "not a .npy file": b"1,2,3\n4,5,6\n",
    "zip archive": b"PK\3\4" + GOOD,
    "ends inside its header": GOOD[:40],
    "truncated: f32[2, 3] takes 24 bytes, but 23 follow": GOOD[:-1],
    "too long": GOOD + GOOD,
    "version 4.0": GOOD[:6] + b"\4" + GOOD[7:],
    "header is damaged": GOOD.replace(b"(2, 3)", b"(-2,3)"),
    "takes 24000000000000 bytes": GOOD.replace(b"3), }" + b" " * 12, b"3000000000000), }"),
    "size overflow": GOOD.replace(b"3), }" + b" " * 18, b"3000000000000000000), }"),
    "its dtype is '<c8'": npy_bytes(np.ones((2, 3), np.complex64)),
    "pickled objects": npy_bytes(np.array([None])),
    "it is a pickle": np.ones((2, 3), np.float32).dumps(),
    "it has 65 axes, and the most is 64": npy_bytes(np.ones((1,) * 64))
    .replace(b"(1, 1,", b"(1,1,1,")
    .replace(b" \n", b"\n"),
    "overflow": npy_bytes(np.ones((0, 1, 1), order="F")).replace(
        b"1, 1), }" + b" " * 20, b"10000000000, 10000000000), }"
    ),
    "structured array": npy_bytes(np.ones(2, "f4,f4")),
    'holds f64[2, 3]; save it with astype("float32"), or declare the input as f64': npy_bytes(
        np.ones((2, 3))
    ),
    "expected f32[n, m], but x.npy holds f32[6]; reshape it to rank 2": npy_bytes(
        np.ones(6, np.float32)
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_refused_by_name(cause):
    Path("x.npy").write_bytes(BAD_FILES[cause])
    complaint = frit(
        "run", program("input x: f32[n, m]\noutput x"), "x=x.npy", "--out=out", status=1
    )
    assert cause in complaint and "x.npy" in complaint
    assert not Path("out").exists()


def test_fortran_order_changes_no_bit():
    x = np.random.default_rng(0).random((30, 1000), np.float32)
    sums = program("input x: f32[m, n]\noutput y = sum(x, 1)")
    wanted = results(sums, *files(x=x))["y"]
    assert results(sums, *files(x=np.asfortranarray(x)))["y"].tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("x=none.npy", 1, "cannot read none.npy: No such file"),
        ("x=.", 1, "Is a directory"),
        ("z=x.npy", 1, "no input named 'z'; it has x, dy"),
        ("x=x.npy", 1, "no file is given for dy"),
        ("x=x.npy dy=x.npy --size rows=2", 1, "every input has a file"),
        ("x=x.npy --random --size rows=9", 1, "input x: expected f32[rows, cols], got f32[2, 3]"),
        ("--size n=3", 1, "no size named 'n'; it has rows, cols"),
        ("--size rows=1,2", 1, "lists are for frit bench"),
        ("--size rows=4000000000 --size cols=4000000000", 1, "too large"),
        ("--out x.npy", 1, "cannot write x.npy"),
        ("x.npy", 2, "expected an input as NAME=FILE.npy, got 'x.npy'"),
        ("x=x.npy x=x.npy", 2, "the input x is given twice"),
        ("--size rows=-1", 2, "got '-1'"),
        ("--size rows=1e3", 2, "got '1e3'"),
        ("--size rows=1 --size rows=2", 2, "given twice"),
        ("--seed=-1", 2, "--seed must be"),
        ("--device gpu", 2, "got 'gpu'"),
    ],
)
def test_bad_arguments_are_refused(arguments, status, cause):
    files(x=np.ones((2, 3), np.float32))
    assert cause in frit("run", SOFTMAX, *arguments.split(), status=status)


def test_bad_programs_are_refused():
    assert "cannot read none.frit" in frit("run", "none.frit", status=1)
    assert "p.frit:2:8: expected a value" in frit("run", program("y = 1 +\n"), status=1)
    assert "no output statement" in frit("run", program("input x: f32[]"), status=1)
    assert "x.npy is a .npy file, not a program" in frit("run", files(x=1)[0][2:], status=1)
    assert "1:1: unexpected byte 0x00" in frit("run", "/dev/zero", status=1)
    assert "at most 64 MiB" in frit("run", "/dev/stdin", input=b"#" * (65 << 20), status=1)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("label", "cause"),
    [([3, 17], "index 17 is out of range for size 16"), ([3], "has 2 rows, but got 1 labels")],
)
def test_bad_labels_write_nothing(device, label, cause):
    given = files(mask=np.array([[True, False, True]]), label=np.array(label))
    complaint = frit(
        "run", PREDICTOR, *given, "--random", "--device", device, "--out=out", status=1
    )
    assert re.search(r"predictor.frit:\d+:\d+: cross_entropy: ", complaint) and cause in complaint
    assert not Path("out").exists()


def test_a_failed_write_leaves_the_folder_as_it_was():
    text = program("input x: f32[n]\noutput small = sum(x), large = x")
    Path("out").mkdir()
    Path("out/small.npy").write_text("earlier")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    complaint = frit("run", text, "--out=out", status=1, preexec_fn=limit_file_size)
    assert "cannot write out/large.npy: File too large" in complaint
    assert os.listdir("out") == ["small.npy"]
    Path("out/large.npy").mkdir()
    assert "Is a directory" in frit("run", text, "--out=out", status=1)
    assert Path("out/small.npy").read_text() == "earlier"


@pytest.mark.parametrize("read", ["out/y.npy", "symbolic.npy", "hard.npy", "/dev/stdin"])
def test_an_output_never_replaces_an_input(read):
    text = program("input x: f32[n]\noutput first = x + 1, y = -x")
    results(text)
    Path("symbolic.npy").symlink_to("out/y.npy")
    os.link("out/y.npy", "hard.npy")
    before = [path.read_bytes() for path in sorted(Path("out").iterdir())]
    with open("out/y.npy") as stdin:
        complaint = frit("run", text, f"x={read}", "--out=out", status=1, stdin=stdin)
    assert f"cannot write out/y.npy: this command reads it, as {read}" in complaint
    assert [path.read_bytes() for path in sorted(Path("out").iterdir())] == before


def test_an_output_never_replaces_the_program():
    Path(program("output y = constant(1, f32)")).rename("y.npy")
    assert "this command reads it" in frit("run", "y.npy", "--out=.", status=1)
    assert Path("y.npy").read_text().startswith("frit 1")


def edit_in_place(path):
    np.load(path, mmap_mode="r+")[-1] += 1


def make_a_link(path):
    path.rename("kept.npy")
    path.symlink_to("../kept.npy")


@pytest.mark.parametrize(
    "claim",
    [
        edit_in_place,
        make_a_link,
        lambda path: np.save(path, np.load(path)),
        lambda path: path.write_text(""),
    ],
    ids=["edited", "linked", "saved", "empty"],
)
def test_an_output_replaces_only_an_unchanged_output(claim):
    text = program("input x: f32[n]\noutput y = -x")
    assert len(results(text, "--size=n=3")["y"]) == 3
    assert len(results(text, "--size=n=5")["y"]) == 5
    path = Path("out/y.npy")
    claim(path)
    before = path.read_bytes()
    assert "out/y.npy: frit did not write" in frit("run", text, "--out=out", status=1)
    assert path.read_bytes() == before and os.listdir("out") == ["y.npy"]


def test_the_seed_decides_the_inputs():
    text = program("input x: f32[n]\noutput x")
    first, again, other = (results(text, "--seed", seed)["x"] for seed in "112")
    assert (first == again).all() and (first != other).any()
    assert abs(first.mean()) < 0.1 and abs(first.std() - 1) < 0.1


def test_random_sizes_meet_the_requirements():
    text = program("""
        input a: f32[n]
        input b: f32[p, 2*q + 1]
        input c: f32[r]
        input d: f32[t]
        require n % 7 == 3
        require n >= 5000
        require p <= 3
        require r == p * q
        output a, b, c, d, both = c + d""")
    got = results(text, "--size", "q=5")
    n, p = len(got["a"]), len(got["b"])
    assert n % 7 == 3 and n >= 5000 and 1 < p <= 3
    assert got["b"].shape == (p, 11) and len(got["c"]) == len(got["d"]) == 5 * p
    assert "requires n%7 == 3, got 6 and 3" in frit("run", text, "--size=n=6", status=1)


def test_random_inputs_follow_computed_sizes():
    text = program("""
        input x: f32[n]
        input partner: f32[m]
        input pick: i64[50]
        positive = reshape(masked_select(x, x > 0), [-1, 3])
        output x, pick, y = index_select(positive * reshape(partner, [-1, 1]), 0, pick)""")
    got = results(text, "--check")
    count = (got["x"] > 0).sum()
    assert count % 3 == 0 and count / 6 < got["pick"].max() < count / 3


def test_random_integers_cover_what_their_use_allows():
    text = program("""
        input table: f32[20, 3]
        input token: i32[n]
        input divisor: i64[n]
        output token, divisor, rows = embedding(token * 2 + 1, table), q = token // divisor""")
    got = results(text)
    assert set(got["token"]) == set(range(10))
    assert set(got["divisor"]) == set(range(1, 8))


def test_dump_needs_no_inputs():
    assert "kernel" in frit("dump", SOFTMAX, "--out", "dump")
    texts = [path.read_text() for path in Path("dump").rglob("*") if path.is_file()]
    assert any("f32[rows, cols] = softmax(x)" in text for text in texts)


def test_bench_times_each_size_and_kernel():
    printed = frit("bench", SOFTMAX, "--size=rows=500", "--size=cols=16,1000", "--seconds=0.01")
    for cols, section in zip([16, 1000], printed.split("\n\n"), strict=True):
        title, _, call, *kernels = section.splitlines()
        assert title == f"rows=500 cols={cols} on cpu"
        microseconds, megabytes, speed, ratio = map(float, call.split()[:4])
        assert megabytes == 4 * 500 * cols * 4 / 1e6
        assert speed == pytest.approx(1000 * megabytes / microseconds, abs=0.01, rel=0.01)
        assert ratio >= 0 and kernels


def test_ops_version_and_usage():
    assert "softmax(x, axis=-1)" in frit("ops")
    assert re.findall(r"^\w+", frit("ops", "softmax"), re.MULTILINE) == [
        "log_softmax",
        "safe_softmax",
        "softmax",
    ]
    assert re.fullmatch(r"frit \d+\.\d+\.\d+\n", frit("--version"))
    assert "bench" in frit(status=2)
    assert "--chek" in frit("run", SOFTMAX, "--chek", status=2)


def test_cuda_agrees_with_the_cpu(cuda_environment):
    frit("run", PREDICTOR, "--device", "cuda", "--check", env=cuda_environment)
    on_cpu = results(PREDICTOR)
    on_cuda = results(PREDICTOR, "--device", "cuda", env=cuda_environment)
    assert on_cuda.keys() == on_cpu.keys()
    for name, want in on_cpu.items():
        np.testing.assert_allclose(on_cuda[name], want, rtol=1e-5, atol=1e-6)
