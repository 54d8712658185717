"""Where compiled programs, unit costs and downloads are kept. Any layer may import this."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """FEDRIG_CACHE if it is set, or else the platform's usual place. It may not exist yet."""
    return Path(os.environ.get("FEDRIG_CACHE") or platformdirs.user_cache_dir("fedrig")).absolute()
