"""One workload in Flower, on loopback, as long-lived gRPC clients: python flower_side.py NAME FORM

"plain" is the usual way, with an interpreter for each client. "tuned" forks the clients after
importing TensorFlow, and uses jit_compile, steps_per_execution and a prebuilt dataset.
"""

import json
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


def client(name, form, index, address):
    import flwr
    import keras
    import tensorflow as tf

    load, is_tuned = workloads.WORKLOADS[name], form == "tuned"
    if is_tuned:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    x, y = (part[index :: load.edges].astype("float32") for part in load.table())
    train, test = (x[: load.rows], y[: load.rows]), (x[load.rows :], y[load.rows :])
    model, steps = getattr(workloads, name)(workloads.FEATURES, 2), load.rows // workloads.BATCH
    tuning = {"jit_compile": True, "steps_per_execution": steps} if is_tuned else {}
    model.compile(
        keras.optimizers.Adam(workloads.RATE), "binary_crossentropy", metrics=["accuracy"], **tuning
    )
    batches = (
        tf.data.Dataset.from_tensor_slices(train).shuffle(load.rows).batch(workloads.BATCH, True)
    )
    batches = batches.repeat(load.epochs)

    class Client(flwr.client.NumPyClient):
        def get_parameters(self, config):
            return model.get_weights()

        def fit(self, parameters, config):
            model.set_weights(parameters)
            if is_tuned:
                model.fit(batches, shuffle=False, verbose=0)
            else:
                model.fit(*train, batch_size=workloads.BATCH, epochs=load.epochs, verbose=0)
            return model.get_weights(), load.rows, {}

        def evaluate(self, parameters, config):
            model.set_weights(parameters)
            model.reset_metrics()
            loss, accuracy = (
                model.test_on_batch(*test) if is_tuned else model.evaluate(*test, verbose=0)
            )
            return float(loss), len(test[1]), {"accuracy": float(accuracy)}

    flwr.client.start_client(server_address=address, client=Client().to_client(), max_wait_time=600)


def server(name, address):
    import flwr

    load, ends, accuracies = workloads.WORKLOADS[name], [], []

    def scored(results):
        ends.append(time.monotonic())
        accuracies.append(float(np.mean([metrics["accuracy"] for _, metrics in results])))
        return {}

    everyone = dict.fromkeys(
        ("min_fit_clients", "min_evaluate_clients", "min_available_clients"), load.edges
    )
    strategy = flwr.server.strategy.FedAvg(**everyone, evaluate_metrics_aggregation_fn=scored)
    flwr.server.start_server(
        server_address=address, config=flwr.server.ServerConfig(load.rounds), strategy=strategy
    )
    seconds = statistics.median(later - earlier for earlier, later in pairwise(ends))
    print(json.dumps({"seconds": {"round_median": seconds}, "test": {"accuracy": accuracies[-1]}}))


def clients(name, form, address):
    indices = range(workloads.WORKLOADS[name].edges)
    if form == "plain":
        for process in [_child(name, form, address, str(index)) for index in indices]:
            process.wait()
        return
    import flwr  # noqa: F401
    import keras  # noqa: F401

    for index in indices:
        if not os.fork():
            client(name, form, index, address)
            os._exit(0)
    for _ in indices:
        os.wait()


def _child(*arguments):
    return subprocess.Popen([sys.executable, __file__, *arguments], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    name, form, *rest = sys.argv[1:]
    if len(rest) == 2:
        client(name, form, int(rest[1]), rest[0])
    elif rest:
        clients(name, form, rest[0])
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        with _child(name, form, address):
            server(name, address)
