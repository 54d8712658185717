"""The file that keeps unit costs from run to run."""

from pathlib import Path

from shell import write

from fedrig.coordinator.setup.unit_costs import CostFile


def test_the_first_figure_in_a_cost_file_stands_and_a_damaged_file_is_replaced():
    file = CostFile(Path(write("costs.json", "{ not json")))
    assert file.keep("a", {"step_32": 1.0, "byte": 2.0}) == {"step_32": 1, "byte": 2}
    assert file.keep("a", {"step_32": 5.0}) == {"step_32": 1}
    assert file.known("b", ["step_32", "byte"]) == {"byte": 2}
