"""The workloads in bf16 against f32, in frit alone."""

from tqdm import tqdm

from bench.contestants.lineup import FRIT, fastest, problem_of, steps_of
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, table, times
from bench.programs.accuracy import DTYPES
from bench.programs.steps import Step
from bench.programs.workloads import WORKLOADS


def run(options: Options) -> Section:
    section = Section()
    paths = options.some_of(*FRIT)
    lines = []
    for name in tqdm(options.workloads_among(WORKLOADS), "bf16", leave=False, disable=None):
        steps: dict[str, Step] = {}
        errors = {}
        for title, (dtype, tolerance) in DTYPES.items():
            problem = problem_of(name, dtype)
            own = {f"{title} {way}": step for way, step in steps_of(paths, problem).items()}
            errors[title] = max(problem.check(own, section.problems, tolerance).values())
            steps |= own
        race = Race(steps)
        race.run(options.seconds / 2, options.rounds)
        ms = fastest(race.ms())
        section.data[name] = {"ms": ms, "error": errors}

        line = {"Workload": name}
        for path in paths:
            line |= {f"{title}, {path}": figure(ms[f"{title} {path}"]) for title in DTYPES}
            line[f"Ratio, {path}"] = times(ms[f"bf16 {path}"] / ms[f"f32 {path}"])
        lines.append(line | {"bf16's error": f"{errors['bf16']:.0e}"})
    section.blocks = ["Milliseconds for a step, and bf16's time over f32's.", table(lines)]
    return section
