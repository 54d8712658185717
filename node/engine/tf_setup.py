"""Setting a process up for TensorFlow: a quick import, one thread, and the compile cache.

Importing this module loads nothing, and nothing here runs a TensorFlow operation: a process that
has run one can no longer fork.
"""

import ctypes
import gc
import hashlib
import logging
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from fedrig.cache import cache_folder
from fedrig.errors import BadInput
from fedrig.node.metering.host import cpu_model

MAX_CACHE_FILES = 400  # of about 0.75 MB each
# Keras imports these if they are there, for features that no node uses.
_UNUSED = ("pandas", "scipy", "sklearn", "matplotlib", "jax", "torch", "IPython", "pyarrow")
# Keras reads these, and then `KERAS_DEFAULTS`' keys, from ~/.keras/keras.json, which must not
# change a run.
_KERAS_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "KERAS_NNX_ENABLED": "false",
    "KERAS_X64_MODE": "explicit_x64",
}
KERAS_DEFAULTS = {
    "floatx": "float32",
    "dtype_policy": "float32",
    "epsilon": 1e-7,
    "image_data_format": "channels_last",
}
# TensorFlow prints this as it loads, before it has read its own setting for logs.
BANNER = re.compile(
    rb"^.*(?:absl::InitializeLog|oneDNN custom operations are on).*\n", re.MULTILINE
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CACHE_FLAG = "--tf_xla_persistent_cache_directory="


def import_tensorflow(
    import_more: Callable[[], object] = lambda: None, is_captured: bool = False
) -> None:
    """Imports TensorFlow and Keras in one of fedrig's own processes, and then calls `import_more`.

    Meanwhile the garbage collector is paused and unused libraries are hidden, which saves time.
    `is_captured` says that the reader of our standard error removes `BANNER` itself.
    """
    os.environ.update(_KERAS_ENVIRONMENT, CUDA_VISIBLE_DEVICES="-1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):  # on others, TensorFlow knows best
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # With oneDNN, TensorFlow would keep all memory that it has ever used, even for compiling.
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        with nullcontext() if is_captured else _without_banner():
            import_module("tensorflow")
        set_keras_config(KERAS_DEFAULTS)
        import_more()
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # forked nodes then leave these pages shared
        gc.enable()
    if folder := _usable_cache():
        os.environ["TF_XLA_FLAGS"] = f'{os.environ.get("TF_XLA_FLAGS", "")} {_CACHE_FLAG}"{folder}"'


@contextmanager
def _without_banner() -> Iterator[None]:
    """Holds standard error back, and then passes on all but `BANNER`."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(BANNER.sub(b"", held.read()))


def set_keras_config(values: Mapping[str, object]) -> dict[str, object]:
    """Sets keys of `keras.config`, and returns the values that they had."""
    config = import_module("keras").config
    before = {key: getattr(config, key)() for key in values}
    for key, value in values.items():
        getattr(config, f"set_{key}")(value)
    return before


def uses_shortcuts() -> bool:
    """False with FEDRIG_ENGINE=plain, which turns off the speed-ups that reach into TensorFlow."""
    if (name := os.environ.get("FEDRIG_ENGINE", "")) not in ("", "plain"):
        raise BadInput(f'FEDRIG_ENGINE cannot be "{name}". Set it to plain, or unset it.')
    return not name


def use_threads(count: int) -> None:
    """Sets how many threads TensorFlow computes on. It must come before the first operation."""
    threading = import_module("tensorflow").config.threading
    with suppress(RuntimeError):  # a node that stays for a second run keeps its first number
        threading.set_intra_op_parallelism_threads(count)
        threading.set_inter_op_parallelism_threads(1)


def settle_memory() -> None:
    """Hands back what compiling left, and has glibc keep large blocks from then on.

    It would otherwise map and unmap every model, and the page faults cost more than the copying.
    """
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 1024**2)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 1024**2)


def libraries() -> dict[str, str]:
    """The versions of the libraries that decide a run's arithmetic."""
    return {name: str(import_module(name).__version__) for name in ("tensorflow", "keras", "numpy")}


def _xla_folder() -> Path:
    """It holds machine code, so it is private, and apart for all that the code depends on."""
    key = f"{cpu_model()} {libraries()['tensorflow']} {os.environ.get('XLA_FLAGS', '')}"
    return cache_folder() / f"xla-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _usable_cache() -> Path | None:
    """XLA raises if it cannot write there, so without a good folder it gets none."""
    folder = _xla_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if '"' in str(folder) or (
            sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
        ):
            return None
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(b"probe")
        newest_first = sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime)
        for old in newest_first[MAX_CACHE_FILES:]:
            old.unlink(missing_ok=True)
    except OSError as error:
        logging.getLogger(__name__).info("No compile cache: %s", error)
        return None
    return folder


def empty_cache() -> None:
    """Removes every compiled program from the cache."""
    folder = _xla_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file in folder.glob("*.pb"):
        file.unlink(missing_ok=True)
