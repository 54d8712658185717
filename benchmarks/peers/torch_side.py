"""One workload as a single PyTorch loop with no sockets: python torch_side.py NAME

It is written to be fast: every core, all data scaled and in memory, no DataLoader, fused updates,
and channels last. The shards are read from the current folder.
"""

import json
import statistics
import sys
import time
from itertools import pairwise

import numpy as np
import torch
import workloads
from torch import nn

SCORED_AT_ONCE = {
    "mlp": 2000,
    "conv2d": 128,
    "conv1d": 64,
    "many": 8192,
    "small_cnn": 500,
}  # the quickest of those tried


def network(name):
    """Conv1D is written as a Conv2D of height 1, which lets it use channels last as well."""

    def relu():
        return nn.ReLU(inplace=True)

    if name == "mlp":
        layers = [nn.Flatten(), nn.Linear(784, 200), relu(), nn.Linear(200, 200), relu()]
        return nn.Sequential(*layers, nn.Linear(200, workloads.CLASSES))
    if name == "many":  # Opacus' hooks allow no ReLU in place
        layers = [nn.Linear(workloads.FEATURES, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(32, 2))
    if name == "small_cnn":
        layers = [nn.Conv2d(1, 16, 8, 2, 3), nn.ReLU(), nn.MaxPool2d(2, 1), nn.Conv2d(16, 32, 4, 2)]
        layers += [nn.ReLU(), nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(512, 32), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(32, workloads.CLASSES))
    if name == "conv2d":
        layers = [nn.Conv2d(1, 32, 5), relu(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 5), relu()]
        layers += [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1024, 512), relu()]
        return nn.Sequential(*layers, nn.Linear(512, workloads.CLASSES))
    layers = [nn.Conv2d(9, 32, (1, 9)), relu(), nn.MaxPool2d((1, 2)), nn.Conv2d(32, 64, (1, 9))]
    layers += [relu(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 64), relu()]
    return nn.Sequential(*layers, nn.Linear(64, workloads.CLASSES))


def read(load):
    """Each edge's training examples, and all test examples, as scaled tensors with labels."""
    with np.load("shards.npz") as file:
        parts = [f"edge-{index}-train" for index in range(load.edges)]
        tests = [f"edge-{index}-test" for index in range(load.edges)]
        features = [file[f"{part}-x"] for part in parts]
        features.append(np.concatenate([file[f"{part}-x"] for part in tests]))
        labels = [file[f"{part}-y"] for part in parts]
        labels.append(np.concatenate([file[f"{part}-y"] for part in tests]))
        mean, deviation = float(features[0].mean()), float(features[0].std())
        chosen = file["chosen"]
    shape = (1, 128, 9) if load.model == "conv1d" else (28, 28, 1)
    scaled = [torch.from_numpy(x).float().sub_(mean).div_(deviation) for x in features]
    is_table = load.examples is workloads.table
    laid_out = [x if is_table else x.view(-1, *shape).permute(0, 3, 1, 2) for x in scaled]
    *shards, test = zip(laid_out, (torch.from_numpy(y).long() for y in labels), strict=True)
    return shards, test, chosen


def plain_training(model, load):
    """A function that takes an edge's steps for one round."""
    weights = list(model.parameters())
    values = [weight.data for weight in weights]

    def train(x, y):
        for _ in range(load.epochs):
            order = torch.randperm(len(y))
            batches = x[order].split(load.batch), y[order].split(load.batch)
            for inputs, wanted in zip(*batches, strict=True):
                loss = nn.functional.cross_entropy(model(inputs), wanted)
                gradients = torch.autograd.grad(loss, weights)
                torch._foreach_add_(values, gradients, alpha=-load.rate)

    return train


def main(load, training=plain_training):
    torch.manual_seed(0)
    shards, (test_x, test_y), chosen = read(load)
    model = network(load.model).to(memory_format=torch.channels_last)
    weights = list(model.parameters())
    for weight in weights:  # as Keras starts
        (nn.init.zeros_ if weight.ndim == 1 else nn.init.xavier_uniform_)(weight)
    values = [weight.data for weight in weights]
    train = training(model, load)
    shared, ends = [value.clone() for value in values], [time.monotonic()]
    for sampled in chosen:
        total = [torch.zeros_like(value) for value in values]
        rows = sum(len(shards[edge][1]) for edge in sampled)
        for edge in sampled:
            torch._foreach_copy_(values, shared)
            x, y = shards[edge]
            train(x, y)
            torch._foreach_add_(total, values, alpha=len(y) / rows)
        shared = total
        torch._foreach_copy_(values, shared)
        with torch.inference_mode():
            model.eval()
            found = torch.cat([model(x) for x in test_x.split(SCORED_AT_ONCE[load.model])])
            test = {
                "accuracy": (found.argmax(1) == test_y).float().mean().item(),
                "loss": nn.functional.cross_entropy(found, test_y).item(),
            }
            model.train()
        ends.append(time.monotonic())
    seconds = statistics.median(later - earlier for earlier, later in pairwise(ends))
    print(json.dumps({"seconds": {"round_median": seconds}, "test": test}))


if __name__ == "__main__":
    main(workloads.WORKLOADS[sys.argv[1]])
