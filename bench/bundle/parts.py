"""What the bundle runs. A part is a function that yields its report as it goes."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.bundle import tables
from bench.bundle.jobs import PASSED, Job, Outcome, Runner
from bench.bundle.turns import LAST_END

TOP = Path(__file__).resolve().parents[2]
TOOLKIT = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")

# The tests of the suite `cuda` that launch each schedule.
SCHEDULES = {
    "pointwise": "Pointwise.*",
    "resident, streamed, split": "Rows.Take*",
    "ragged": "Rows.WorkAtEveryAlignment",
    "half types": "Rows.WorkInEveryFloatingType",
    "columns": "Columns.*",
    "column totals": "Totals.*",
    "transpose": "Transposes.*",
    "scans": "Scans.*:Compaction.*",
    "gathers, scatters": "Gathers.*:Scatters.*",
    "general": "General.*",
    "tensor cores": "Sweeps.Give*InMemory:Sweeps.Share*:Sweeps.TakeF32*",
}
CUDA_TESTS = ("build/tests/frit_test", "cuda")
SANITIZERS = ("memcheck", "racecheck", "synccheck")
BACKEND_TESTS = ("gpu", "models", "backend", "heads", "fallback", "lowerings")
MODELS = ("gpt2", "gpt2_loss", "bert", "llama", "vit")
ATTENTION = ("plain", "causal", "capped_window", "learned_bias")
ON_THE_GPU = ("cuda", "fuzz_cuda", "codegen", "runtime", "fusion", "ops")
# It runs LLVM's own driver, which the bundle lacks.
LEFT_OUT = "Variants.GenerateCodeForNeon"


@dataclass
class Session:
    """One part's view of the run."""

    runner: Runner
    rehearse: bool
    scratch: Path
    log: Path
    deadline: float
    outcomes: list[Outcome] = field(default_factory=list)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def lock(self) -> Path:
        return self.scratch / "turns"

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        outcomes = self.runner.run(jobs, self.deadline, self.log)
        # A filter that names no test passes.
        for at, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True)):
            is_share = "GTEST_SHARD_INDEX" in job.environment
            if not is_share and "[  PASSED  ] 0 tests" in outcome.output:
                outcomes[at] = replace(outcome, verdict=min(outcome.verdict, "NO TEST RAN"))
        self.outcomes += outcomes
        return outcomes

    def native(self, name: str, *command: str, **variables: str) -> Job:
        folders = [TOP / "build/standin"] if self.rehearse else []
        folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
        folders += [TOOLKIT / "lib64", *(Path(path, "nvidia/cu13/lib") for path in sys.path)]
        environment = {
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder.is_dir()),
            "FRIT_SOURCE_DIR": str(TOP),
            # With a folder that holds no driver, the tests cannot fall back on emulation.
            "FRIT_STANDIN_DIR": str(TOP / "build/standin" if self.rehearse else self.scratch),
            "FRIT_TEST_EMULATE": str(int(self.rehearse)),
        }
        return Job(name, list(command), environment | variables)

    def python(self, name: str, *arguments: str, **variables: str) -> Job:
        paths = [str(TOP / "build/python"), str(TOP), os.environ.get("PYTHONPATH")]
        environment = {
            "PYTHONPATH": ":".join(filter(None, paths)),
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        return Job(name, [sys.executable, "-m", *arguments], environment | variables)

    def pytest(self, name: str, *arguments: str) -> Job:
        device = f"--device={'cpu' if self.rehearse else 'cuda'}"
        options = [
            "-v",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            f"--basetemp={self.scratch / name}",
        ]
        return self.python(name, "pytest", *arguments, device, *options)

    def in_turns(self, module: str, names: Sequence[str], compile_threads: int) -> list[Job]:
        self.lock.touch()
        options = ["--lock", str(self.lock), "--span", str(time.monotonic()), str(self.deadline)]
        options += ["--rehearse"] * self.rehearse
        variables = {"TORCHINDUCTOR_COMPILE_THREADS": str(1 if self.rehearse else compile_threads)}
        module = f"bench.bundle.{module}"
        return [self.python(name, module, name, *options, **variables) for name in names]

    def before_turns(self, job: Job) -> Job:
        """It runs while the others compile, and none is timed until it has ended."""
        deadline = time.monotonic() + LAST_END * self.seconds_left()
        command = ["flock", "--shared", str(self.lock), *job.command]
        return replace(job, command=command, deadline=deadline)


def sharded(job: Job, count: int) -> list[Job]:
    shares = [{"GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": str(n)} for n in range(count)]
    return [Job(f"{job.name}.{n}", job.command, job.environment | s) for n, s in enumerate(shares)]


def smoke(session: Session) -> Iterator[str]:
    check = ["build/frit", "run", "examples/predictor.frit", "--device", "cuda", "--check"]
    chosen = ["tests/python/torch/test_backend.py", "-k", "entry_point or broadcast_axes"]
    jobs = [session.pytest("PyTorch", *chosen), session.native("predictor", *check)]
    jobs += [
        session.native(name, *CUDA_TESTS, f"--gtest_filter={tests}")
        for name, tests in SCHEDULES.items()
    ]
    outcomes = session.run(jobs)
    if outcomes[1].verdict != PASSED:
        yield outcomes[1].output.strip()[-600:]
    yield from tables.tests(outcomes)


def workloads(session: Session) -> Iterator[str]:
    names = re.findall(r"^\w+", (TOP / "bench/workloads/table.txt").read_text(), re.MULTILINE)
    jobs = session.in_turns("time_workload", names, compile_threads=1)
    yield from tables.workloads(session.run(jobs))


def attention(session: Session) -> Iterator[str]:
    jobs = session.in_turns("time_attention", ATTENTION, compile_threads=4)
    yield from tables.attention(session.run(jobs))


def backend(session: Session) -> Iterator[str]:
    files = [f"tests/python/torch/test_{name}.py" for name in BACKEND_TESTS]
    names = [f"{model}.{compiler}" for compiler in ("inductor", "frit") for model in MODELS]
    timed = session.in_turns("time_training", names, compile_threads=2)
    count = max(2, session.runner.workers - len(timed))
    jobs = [session.pytest(f"pytest.{n}", *files, f"--shard={n}/{count}") for n in range(count)]
    outcomes = session.run([*map(session.before_turns, jobs), *timed])
    yield from tables.tests(outcomes[:count])
    yield from tables.training(outcomes[count:])


def sweep(session: Session) -> Iterator[str]:
    options = ["--quick"] if session.rehearse else ["--seconds", str(0.8 * session.seconds_left())]
    outcomes = session.run([session.native("cuda_sweep", "build/bench/cuda_sweep", *options)])
    yield from tables.troubles(outcomes)
    yield outcomes[0].output.strip()


def tests(session: Session) -> Iterator[str]:
    """The slowest start first. The tests that launch nothing on a GPU come last."""
    commands: dict[str, list[str]] = json.loads((TOP / "tests.json").read_text())
    subset = [*CUDA_TESTS, f"--gtest_filter={':'.join(SCHEDULES.values())}"]
    sanitizer = shutil.which("compute-sanitizer") or str(TOOLKIT / "bin/compute-sanitizer")
    jobs = []
    for tool in () if session.rehearse else SANITIZERS:
        options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        jobs += sharded(session.native(tool, sanitizer, *options, *subset), 2)
    fuzz = ["build/tests/fuzz", "--device", "cuda", "--no-shrink", "--keep-going"]
    fuzz += ["--out", str(session.scratch), "--count", "5" if session.rehearse else "100000"]
    fuzz += ["--seconds", str(0.6 * session.seconds_left())]
    jobs += [session.native(f"random.{n}", *fuzz, "--from", f"{n}000000") for n in (1, 2)]
    for name in dict.fromkeys([*ON_THE_GPU, *commands]):
        job = session.native(name, *commands[name], GTEST_FILTER=f"-{LEFT_OUT}")
        is_large = name in ON_THE_GPU and commands[name][0].endswith("_test")
        jobs += sharded(job, max(1, session.runner.workers // 2)) if is_large else [job]
    yield from tables.tests(session.run(jobs))


@dataclass(frozen=True)
class Part:
    run: Callable[[Session], Iterator[str]]
    about: str
    weight: float
    """Its share of the time, beside the others that are still to run."""
    most_seconds: float = float("inf")


PARTS = {
    "smoke": Part(smoke, "each schedule once, and PyTorch's backend", 55, most_seconds=55),
    "workloads": Part(workloads, "f32 and bf16, beside eager, Inductor and a copy", 125),
    "attention": Part(attention, "in bf16, beside FlashAttention-2 and FlexAttention", 110),
    "backend": Part(backend, "its tests, and training steps beside eager and Inductor", 210),
    "sweep": Part(sweep, "the best launch parameters for each row length", 60),
    "tests": Part(tests, "the C++ tests, random programs and compute-sanitizer", 110),
}
