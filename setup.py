"""Maps the top-level folders into the one import package, fedrig, and lists what it needs."""

import site
from importlib import metadata
from runpy import run_path

from setuptools import find_packages, setup

PACKAGE = run_path("protocols/version.py")
LAYERS = ["launch", "coordinator", "node", "protocols", "datasets"]
FOLDERS = {"fedrig": "api"} | {f"fedrig.{layer}": layer for layer in LAYERS}


def tensorflow_distribution() -> str:
    """`tensorflow`, unless the environment has the smaller `tensorflow-cpu` in its place.

    Both put the same files in the same folder, so installing one over the other breaks both, and
    a requirement cannot say "either". pip hides the environment from `sys.path` while it builds,
    so its folders are looked at directly.
    """
    folders = [
        *site.getsitepackages(),
        *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
    ]
    cpu, full = (
        any(metadata.distributions(name=name, path=folders))
        for name in ("tensorflow-cpu", "tensorflow")
    )
    return "tensorflow-cpu" if cpu and not full else "tensorflow"


setup(
    version=PACKAGE["VERSION"],
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"fedrig.{layer}.{inner}" for layer in LAYERS for inner in find_packages(layer)),
    ],
    package_data={"": [f"*{suffix}" for suffix in PACKAGE["SUFFIXES"]]},
    install_requires=[
        # node/engine/compiling relies on details of these two, so each new minor version needs
        # testing.
        f"{tensorflow_distribution()}>=2.22,<2.23",
        "keras>=3.16,<3.17",
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 cannot be imported with NumPy 2.6
        "aiohttp>=3.14,<4",
        "chardet>=7.9,<8",
        "clevercsv>=0.8.5,<1",
        "click>=8.5,<9",
        "cloudpickle>=3.1,<4",
        "cryptography>=51.0,<52",
        "cycler>=0.12,<1",
        "filelock>=4.7,<5",
        "jinja2>=3.1,<4",
        "joblib>=1.6,<2",
        "lazy-loader>=0.6,<1",
        "matplotlib>=3.11,<4",
        "networkx>=3.7,<4",
        "pandas>=3.1,<4",
        "pillow>=13.1,<14",
        "platformdirs>=4.16,<5",
        "plotly>=7.3,<8",  # for its plotly.js, which draws the live page's charts
        "pooch>=1.9,<2",
        "psutil>=7.2,<8",
        "pycryptodomex>=3.24,<4",
        "pyarrow>=27.0,<28",
        "pydantic>=2.14,<3",
        "pyreadstat>=1.3.9,<2",
        "python-calamine>=0.12,<1",
        "rich>=15.0,<16",
        "scikit-learn>=1.10,<2",
        "scipy>=1.18,<2",
        "tabulate>=0.10,<1",
        "tomli-w>=1.2,<2",
        "uvloop>=0.24,<1; sys_platform != 'win32'",
        "wheel>=0.48,<1",
    ],
)
