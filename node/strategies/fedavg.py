"""FedAvg and FedSGD: McMahan et al., "Communication-Efficient Learning of Deep Networks from
Decentralized Data".

In FedAvg each edge trains for some epochs, and the next model is the mean of theirs, weighted by
their rows. In FedSGD each edge takes one step on all its rows, and the mean of such models is one
step along the mean gradient.
"""

from fedrig.node.strategies.base import Needs, Strategy, adopt, plain_training, weighted_mean

STRATEGIES = {
    "fedavg": Strategy(train=plain_training, combine=weighted_mean, step=adopt),
    "fedsgd": Strategy(needs=Needs(full_batch=True)),
}
