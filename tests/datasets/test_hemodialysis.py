"""The built-in simulated cohort."""

import pytest

from fedrig.datasets.builtin import hemodialysis


def test_the_simulator_is_fixed_balanced_and_labelled_by_a_pressure_that_it_withholds():
    _, systolic = hemodialysis.cohort()
    frame = hemodialysis.frame()
    assert (systolic < 90).any(1).mean() == pytest.approx(0.085, abs=0.005)
    assert frame.shape == (6000, 19) and frame.hypotension.mean() == 0.5
    assert (systolic[frame.treatment].min(1) < 90).tolist() == (frame.hypotension == 1).tolist()
    assert frame.equals(hemodialysis.frame())
