"""The functions and classes that `import fedrig` offers, which the commands call too."""
