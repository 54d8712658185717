"""A private workload as one PyTorch loop with Opacus: python opacus_side.py NAME [hooks|ghost]

It is the loop of torch_side.py, with Opacus' clipping and noise and with Poisson samples, but still
with no DataLoader. It uses whichever of Opacus' two ways of clipping is quicker for the model.
"""

import sys
import warnings

import torch
import torch_side
import workloads
from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import nn


def private_training(model, load):
    noise = {"noise_multiplier": load.noise, "max_grad_norm": 1.0}
    plain, loss_of = torch.optim.SGD(model.parameters(), load.rate), nn.CrossEntropyLoss()
    if sys.argv[2:] == ["ghost"]:
        wrapped = GradSampleModuleFastGradientClipping(model, max_grad_norm=1.0)
        optimizer = DPOptimizerFastGradientClipping(plain, **noise, expected_batch_size=load.batch)
        loss_of = DPLossFastGradientClipping(wrapped, optimizer, loss_of)
    else:
        wrapped = GradSampleModule(model)
        optimizer = DPOptimizer(plain, **noise, expected_batch_size=load.batch)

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
