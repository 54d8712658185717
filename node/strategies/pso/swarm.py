"""Particle swarm optimisation on the simplex: vectors that are non-negative and add up to 1."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.config.section import Section, setting


class PsoOptions(Section):
    """The keys under `pso`."""

    particles: int = setting(
        100,
        "In particle swarm optimisation (PSO), the number of particles: candidate solutions that "
        "are tried at once.",
        ge=1,
        le=10_000,
    )
    iterations: int = setting(15, "The most iterations in one PSO search.", ge=0, le=10_000)
    patience: int = setting(
        5,
        "End a PSO search after this many iterations without improvement. With 0, it never ends "
        "early.",
        ge=0,
    )
    inertia: float = setting(
        0.7298,
        "The fraction of its velocity that a PSO particle keeps from one iteration to the next.",
        ge=0,
        le=1,
    )
    c1: float = setting(
        1.49618,
        "How strongly a PSO particle is pulled towards the best position that it has found itself.",
        ge=0,
        le=100,
    )
    c2: float = setting(
        1.49618,
        "How strongly a PSO particle is pulled towards the best position that any particle has "
        "found.",
        ge=0,
        le=100,
    )
    keep_incumbent: bool = setting(
        True, "Start one PSO particle at the weights that would be used without PSO."
    )


Points = NDArray[np.float64]


def onto_simplex(points: Points) -> Points:
    """For each row, the nearest point of the simplex. Clipping and rescaling is not that."""
    falling = -np.sort(-points, axis=1)
    excess = (falling.cumsum(axis=1) - 1) / np.arange(1, points.shape[1] + 1)
    return np.asarray(np.maximum(points - excess.max(axis=1, keepdims=True), 0))


def moved(
    pso: PsoOptions, at: Points, velocity: Points, own_best: Points, best: Points, chance: Points
) -> tuple[Points, Points]:
    """New positions and velocities. `chance` holds r1 and r2 for each particle."""
    velocity = (
        pso.inertia * velocity
        + pso.c1 * chance[:, :1] * (own_best - at)
        + pso.c2 * chance[:, 1:] * (best - at)
    )
    return onto_simplex(at + velocity), velocity


def search(
    pso: PsoOptions,
    fitness: Callable[[Points], Points],
    incumbent: Points,
    random: np.random.Generator,
) -> Points:
    """The fittest point found. The incumbent is one of the particles, so it wins unless beaten.

    The whole swarm is scored at once, so its best changes after each iteration and not after each
    particle.
    """
    at = random.dirichlet(np.ones(len(incumbent)), pso.particles)
    if pso.keep_incumbent:
        at[0] = incumbent
    velocity, own_best, own_fitness = np.zeros_like(at), at.copy(), fitness(at)
    leader, stalled = int(own_fitness.argmax()), 0
    for _ in range(pso.iterations):
        record = own_fitness[leader]
        chance = random.random((len(at), 2))
        at, velocity = moved(pso, at, velocity, own_best, own_best[leader], chance)
        found = fitness(at)
        better = found > own_fitness
        own_best[better], own_fitness[better] = at[better], found[better]
        if own_fitness.max() > record:
            leader, stalled = int(own_fitness.argmax()), 0
        elif (stalled := stalled + 1) == pso.patience:
            break
    return np.asarray(own_best[leader])
