"""A sensor that asks a served heart model, through the mlsocket package (pip install mlsocket).

fedrig run --out heart-run
fedrig serve heart-run --mlsocket --listen 127.0.0.1:7400
python examples/mlsocket_sensor.py 127.0.0.1 7400
"""

import sys
import time

import numpy as np
from mlsocket import MLSocket

# Raw values, in the order that `fedrig serve` prints. NaN stands for a missing one.
PATIENTS = np.array(
    [
        [41, 0, 2, 120, 200, 0, 0, 175, 0, 0.0, 1, 0, 3],
        [66, 1, 4, 150, np.nan, 1, 2, 105, 1, 2.5, 2, 2, 7],
    ]
)

with MLSocket() as server:
    server.connect((sys.argv[1], int(sys.argv[2])))
    for patient in PATIENTS:
        began = time.perf_counter()
        server.sendall(patient[None])
        answer = server.recv(65536)
        if isinstance(answer, bytes):
            sys.exit(answer.decode())
        print(
            f"Chance of disease {answer[0, 1]:.3f}, in {1e3 * (time.perf_counter() - began):.1f} ms"
        )
