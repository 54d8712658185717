"""Maps the top-level folders into the one import package, fedrig."""

from runpy import run_path

from setuptools import find_packages, setup

LAYERS = ["launch", "coordinator", "node", "protocols", "datasets"]
FOLDERS = {"fedrig": "api"} | {f"fedrig.{layer}": layer for layer in LAYERS}

setup(
    version=run_path("protocols/version.py")["VERSION"],
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"fedrig.{layer}.{inner}" for layer in LAYERS for inner in find_packages(layer)),
    ],
    package_data={"": ["py.typed", "*.pyi", "*.csv", "*.md", "*.toml", "*.html", "*.css"]},
)
