"""The timing loop and its statistics on a simulated machine, whose true speeds are known."""

import math
import random

import numpy as np
import pytest

from passlens.runtime.timing.rounds import take_turns
from passlens.runtime.timing.statistics import Timing, format_seconds, speedup, student_t

TRIALS = 100


class Machine:
    """A clock that only calls advance. `slowdown(machine)` multiplies the time of each."""

    def __init__(self, slowdown=lambda machine: 1.0, seed=0):
        self.now, self.state = 0.0, 0.0
        self.slowdown, self.random, self.log = slowdown, random.Random(seed), []

    def call(self, name, seconds):
        def run():
            self.log.append(name)
            self.now += seconds * self.slowdown(self)

        return run

    def time(self, *durations, seconds=0.4, **options):
        calls = [self.call(at, duration) for at, duration in enumerate(durations)]
        samples, batches = take_turns(calls, seconds, clock=lambda: self.now, **options)
        return [Timing("", *column) for column in zip(samples.T, batches, strict=True)]


def jitter(machine):
    return math.exp(machine.random.gauss(0, 0.2))


def drift(machine):
    return (1 + 5 * machine.now) * jitter(machine)


def autocorrelated(machine):
    machine.state = 0.9 * machine.state + machine.random.gauss(0, 0.1)
    return math.exp(machine.state)


def interruptions(machine):
    return jitter(machine) * (20 if machine.random.random() < 0.02 else 1)


def slow_when_second(machine):
    return jitter(machine) * (1.5 if len(machine.log) % 2 else 1)


def spells_that_hit_one_model(machine):
    """Taking turns cannot cancel this, so only the width of the interval can answer it."""
    if machine.log[-1]:
        machine.state = 0.8 * machine.state + machine.random.gauss(0, 0.2)
        return math.exp(machine.state)
    return 1.0


NOISES = [jitter, drift, autocorrelated, interruptions, slow_when_second, spells_that_hit_one_model]


@pytest.mark.parametrize("noise", NOISES)
def test_a_model_against_itself_seldom_differs(noise):
    results = [speedup(*Machine(noise, seed).time(1e-3, 1e-3)) for seed in range(TRIALS)]
    assert sum(result.measurable for result in results) <= TRIALS / 20


@pytest.mark.parametrize("noise", NOISES)
def test_a_true_speedup_is_found_and_lies_in_the_interval(noise):
    results = [speedup(*Machine(noise, seed).time(1e-3, 5e-4)) for seed in range(TRIALS)]
    assert sum(result.low <= 2 <= result.high for result in results) >= 0.95 * TRIALS
    assert all(result.verdict.endswith("faster") for result in results)


def test_a_small_speedup_shows_through_heavy_drift():
    result = speedup(*Machine(drift).time(2.2e-4, 2e-4, seconds=3))
    assert result.measurable
    assert result.ratio == pytest.approx(1.1, abs=0.02)


def test_the_error_covers_the_mean_under_autocorrelation():
    true_mean = 1e-3 * math.exp(0.1**2 / (1 - 0.9**2) / 2)
    timings = [Machine(autocorrelated, seed).time(1e-3)[0] for seed in range(TRIALS)]
    assert sum(abs(t.mean - true_mean) <= t.error for t in timings) >= 0.98 * TRIALS
    # Counting every sample as independent would not do.
    naive = [3.3 * t.stddev / math.sqrt(len(t.samples)) for t in timings]
    covered = sum(abs(t.mean - true_mean) <= e for t, e in zip(timings, naive, strict=True))
    assert covered < 0.8 * TRIALS


def test_warming_up_is_not_timed():
    [timing] = Machine(lambda machine: 10 if len(machine.log) <= 3 else 1).time(1e-3)
    assert timing.samples == pytest.approx(1e-3)


def test_short_calls_are_timed_in_batches_and_long_ones_are_not():
    short, shorter, long = Machine().time(4e-6, 2e-6, 1e-2)
    assert short.batch == shorter.batch > 100
    assert long.batch == 1
    assert (short.mean, long.mean) == pytest.approx((4e-6, 1e-2))


def test_the_budget_bounds_the_work():
    machine = Machine()
    machine.time(0.03, 0.05, seconds=1)
    assert 0.9 < machine.now <= 1


def test_calls_longer_than_the_budget_still_give_a_result():
    result = speedup(*Machine(jitter).time(3, 3, seconds=1))
    assert (result.samples, result.verdict) == (2, "too few samples to tell")


def test_stopping_keeps_whole_rounds():
    machine = Machine()
    before, after = machine.time(1e-3, 1e-3, seconds=1, proceed=lambda spent: spent < 0.5)
    assert machine.now == pytest.approx(0.5, abs=0.01)
    assert len(before.samples) == len(after.samples) == pytest.approx(200, abs=2)


def test_figures():
    timing = Timing("", np.array([1.0, 2, 3, 4, 5]) * 1e-3)
    assert (timing.mean, timing.percentile(50)) == pytest.approx((3e-3, 3e-3))
    assert timing.stddev == pytest.approx(1.5811e-3, rel=1e-4)
    assert timing.error == pytest.approx(8.610 * 1.5811e-3 / math.sqrt(5), rel=1e-3)
    assert timing.throughput == pytest.approx(1000 / 3)


def test_wording():
    fast, slow = Machine().time(1e-3, 2e-3)
    assert str(speedup(slow, fast)) == "2.00× faster (99% interval 1.96× to 2.04×)"
    assert str(speedup(fast, slow)) == "2.00× slower (99% interval 1.96× to 2.04×)"
    assert speedup(fast, fast).verdict == "no measurable difference"
    assert [*map(format_seconds, (1.7e-6, 0.0234, 120))] == ["1.700 µs", "23.40 ms", "120.0 s"]


@pytest.mark.parametrize(
    ("confidence", "freedom", "t"),
    [(0.99, 1, 63.657), (0.999, 1, 636.62), (0.99, 4, 4.604), (0.99, 9, 3.250), (0.999, 9, 4.781)],
)
def test_student_t_matches_the_tables(confidence, freedom, t):
    assert student_t(confidence, freedom) == pytest.approx(t, rel=1e-3)
