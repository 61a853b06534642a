"""Times contestants in turns, so that a machine whose speed drifts slows them all alike."""

import resource
import statistics
import time
from collections.abc import Callable, Mapping

MOST_ATTEMPTS = 4
FEW_FAULTS = 10


def wait_for_idle_threads() -> None:
    """Returns once no thread pool of this process spins, or after a second."""
    nap = 0.002
    for _ in range(500):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 10:
            return


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def time_steps(step: Callable[[], object], seconds: float) -> tuple[float, float]:
    """The median seconds and the mean page faults of a step, after one that is not timed."""
    step()
    faults = page_faults()
    laps: list[float] = []
    now = begun = time.perf_counter()
    while not laps or now < begun + seconds:
        start = now
        step()
        now = time.perf_counter()
        laps.append(now - start)
    return statistics.median(laps), (page_faults() - faults) / len(laps)


class Race:
    """In each round, every contestant takes a turn of a few steps.

    Contestants with thread pools of their own need `separate_pools`, since an idle pool spins for a
    while and would take a core from the next one.
    """

    def __init__(self, steps: Mapping[str, Callable[[], object]], separate_pools: bool = False):
        self.steps = steps
        self.separate_pools = separate_pools
        self.turns: dict[str, list[float]] = {name: [] for name in steps}
        self.faults: dict[str, list[float]] = {name: [] for name in steps}

    def run(self, seconds: float, rounds: int) -> None:
        """Adds rounds, which time each contestant for about `seconds` in all."""
        for number in range(rounds):
            for name in reversed(list(self.steps)) if number % 2 else self.steps:
                if self.separate_pools:
                    wait_for_idle_threads()
                self.take_turn(name, seconds / rounds)

    def take_turn(self, name: str, seconds: float) -> None:
        # A heap grows for some steps before it has holes that fit, which is no steady state.
        for _ in range(MOST_ATTEMPTS):
            lap, faults = time_steps(self.steps[name], seconds)
            if faults < FEW_FAULTS:
                break
        self.turns[name].append(lap)
        self.faults[name].append(faults)

    def ms(self) -> dict[str, float]:
        """The median step of each contestant's median turn."""
        return {name: statistics.median(turns) * 1e3 for name, turns in self.turns.items()}

    def faults_per_step(self) -> dict[str, float]:
        return {name: statistics.median(faults) for name, faults in self.faults.items()}
