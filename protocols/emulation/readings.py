"""The layout of a node's meter readings."""

PHASES = ("initialisation", "augmentation", "training", "exchange", "waiting", "aggregation")
INITIALISATION, AUGMENTATION, TRAINING, EXCHANGE, WAITING, AGGREGATION = range(len(PHASES))
READINGS = (
    "wall_seconds",
    "cpu_seconds",
    "modelled_seconds",
    "bytes_sent",
    "bytes_received",
    "compute_joules",
    "radio_joules",
    "idle_joules",
)
WALL, CPU, MODELLED, SENT, RECEIVED, COMPUTE, RADIO, IDLE = range(len(READINGS))
