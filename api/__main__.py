"""Lets `python -m fedrig` stand for `fedrig`."""

from fedrig.launch.cli import main

main()
