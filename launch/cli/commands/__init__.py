"""The subcommands: a package for each heading of `fedrig --help`, and a module for each command.

Each imports what is slow to load only when it runs.
"""
