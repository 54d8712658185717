"""FedNova's rule: fedrig run --strategy examples/fednova_strategy.py:FEDNOVA

Each edge sends its change per step. The server multiplies their mean by the mean number of steps.
"""

import numpy as np

from fedrig import Aggregator, BadInput, Edge, Model, Needs, Strategy, Update


def train(edge: Edge, model: Model):
    fit = edge.fit(model.weights)
    per_step = (fit.weights - model.weights) / fit.steps
    return model.weights + per_step, {"steps": np.array(edge.share * fit.steps)}


def step(aggregator: Aggregator, model: Model, combined: Update) -> Model:
    mean_steps = float(combined.extras["steps"]) / combined.share
    return Model(weights=model.weights + mean_steps * (combined.weights - model.weights))


def check(settings):
    if settings.topology == "mesh":  # each step would magnify any difference between the edges
        raise BadInput("This form of FedNova is unstable in a mesh. Use --strategy fednova.")


FEDNOVA = Strategy(train=train, step=step, check=check, needs=Needs(all_updates=True))
