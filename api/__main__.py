"""Lets `python -m fedrig` stand for `fedrig`."""

from fedrig.launch.cli.main import main

main()
