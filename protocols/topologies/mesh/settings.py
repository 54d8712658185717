"""The settings of the mesh topology."""

from typing import Annotated, Literal

from fedrig.protocols.config.section import FileOrName, OwnSettings, Section, setting

GRAPHS = ("full", "ring", "random")


class MeshOptions(Section):
    """The keys under `mesh`."""

    degree: int = setting(
        3, "With --graph random, the number of neighbours that each edge has.", ge=1
    )
    mixing: Literal["metropolis", "neighbours"] = setting(
        "metropolis",
        "How an edge of a mesh averages models. metropolis includes its own, with Metropolis "
        "weights. neighbours is the plain mean of its neighbours' models alone, as in the GFL "
        "paper.",
    )


class MeshSettings(OwnSettings):
    """The keys that the mesh topology adds to an experiment."""

    graph: Annotated[str, FileOrName(GRAPHS, copy_as="graph.txt")] = setting(
        "full",
        f"Which edges of a mesh are linked: {', '.join(GRAPHS)}, or a file with two edge numbers "
        "on each line.",
    )
    mesh: MeshOptions = setting(
        MeshOptions.model_construct(),
        "The mesh topology's random graph, and how it averages models.",
    )
