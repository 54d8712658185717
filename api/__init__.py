"""A federated-learning testbed made of real processes and real sockets.

Example:
    run = fedrig.run(topology="mesh", edges=8)
    run.result["test"]["accuracy"]
"""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
