"""One workload in Flower, on loopback, as long-lived gRPC clients: python flower_side.py NAME

It is tuned to be fast. The clients are forked after importing TensorFlow, and use one thread,
jit_compile, steps_per_execution and a prebuilt dataset. The shards are read from the current
folder.
"""

import json
import math
import os
import socket
import statistics
import subprocess
import sys
import time
from itertools import pairwise

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import numpy as np
import workloads


def client(name, index, address):
    import flwr
    import keras
    import tensorflow as tf

    load = workloads.WORKLOADS[name]
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    with np.load("shards.npz") as file:
        train, test = (
            tuple(file[f"edge-{index}-{use}-{part}"].astype("float32") for part in "xy")
            for use in ("train", "test")
        )
    model, rows = getattr(workloads, load.model)(workloads.FEATURES, 2), len(train[1])
    steps = math.ceil(rows / load.batch)
    tuning = {"jit_compile": True, "steps_per_execution": steps}
    model.compile(
        keras.optimizers.Adam(load.rate), "binary_crossentropy", metrics=["accuracy"], **tuning
    )
    shuffled = tf.data.Dataset.from_tensor_slices(train).shuffle(rows).repeat()
    batches = shuffled.batch(load.batch, drop_remainder=True).take(steps * load.epochs)
    options = tf.data.Options()
    options.autotune.enabled = False  # or `fit` ends only when the tuner next wakes, up to 2× late
    batches = batches.with_options(options)

    class Client(flwr.client.NumPyClient):
        def get_parameters(self, config):
            return model.get_weights()

        def fit(self, parameters, config):
            model.set_weights(parameters)
            model.fit(batches, shuffle=False, verbose=0)
            return model.get_weights(), rows, {}

        def evaluate(self, parameters, config):
            model.set_weights(parameters)
            model.reset_metrics()
            loss, accuracy = model.test_on_batch(*test)
            return float(loss), len(test[1]), {"accuracy": float(accuracy)}

    flwr.client.start_client(server_address=address, client=Client().to_client(), max_wait_time=600)


def server(name, address):
    import flwr

    load, ends, accuracies = workloads.WORKLOADS[name], [], []

    def scored(results):
        ends.append(time.monotonic())
        accuracies.append(sum(n * m["accuracy"] for n, m in results) / sum(n for n, _ in results))
        return {}

    everyone = dict.fromkeys(
        ("min_fit_clients", "min_evaluate_clients", "min_available_clients"), load.edges
    )
    strategy = flwr.server.strategy.FedAvg(**everyone, evaluate_metrics_aggregation_fn=scored)
    with np.load("shards.npz") as file:
        rounds = len(file["chosen"])
    flwr.server.start_server(
        server_address=address, config=flwr.server.ServerConfig(rounds), strategy=strategy
    )
    seconds = statistics.median(later - earlier for earlier, later in pairwise(ends))
    print(json.dumps({"seconds": {"round_median": seconds}, "test": {"accuracy": accuracies[-1]}}))


def clients(name, address):
    indices = range(workloads.WORKLOADS[name].edges)
    import flwr  # noqa: F401
    import keras  # noqa: F401

    for index in indices:
        if not os.fork():
            client(name, index, address)
            os._exit(0)
    for _ in indices:
        os.wait()


if __name__ == "__main__":
    if sys.argv[2:]:
        clients(*sys.argv[1:])
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        with subprocess.Popen([sys.executable, *sys.argv, address], stdout=subprocess.DEVNULL):
            server(sys.argv[1], address)
