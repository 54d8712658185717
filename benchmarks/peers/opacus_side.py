"""A private workload as one PyTorch loop with Opacus: python opacus_side.py NAME

It is the loop of torch_side.py, with Opacus' clipping and noise and with Poisson samples, but still
with no DataLoader. It clips by hooks, since Opacus' ghost clipping is slower on both models.
"""

import sys
import warnings

import torch
import torch_side
import workloads
from opacus.grad_sample import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn


def private_training(model, load):
    wrapped, loss_of = GradSampleModule(model), nn.CrossEntropyLoss()
    optimizer = DPOptimizer(
        torch.optim.SGD(model.parameters(), load.rate),
        noise_multiplier=load.noise,
        max_grad_norm=1.0,
        expected_batch_size=load.batch,
    )

    def train(x, y):
        an_epoch = -(-len(y) // load.batch)
        for _ in range(load.epochs * an_epoch):
            sampled = (torch.rand(len(y)) < 1 / an_epoch).nonzero()[:, 0]
            optimizer.zero_grad()
            loss_of(wrapped(x[sampled]), y[sampled]).backward()
            optimizer.step()

    return train


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch_side.main(workloads.WORKLOADS[sys.argv[1]], private_training)
