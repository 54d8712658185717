"""The settings of the mesh topology."""

from typing import Annotated, Literal

from fedrig.protocols.config.section import FileOrName, OwnSettings, Section, setting

GRAPHS = ("full", "ring", "random")


class MeshOptions(Section):
    """The keys under `mesh`."""

    degree: int = setting(3, "Neighbours of each edge in a random graph.", ge=1)
    mixing: Literal["metropolis", "neighbours"] = setting(
        "metropolis", "Metropolis weights, or the GFL paper's mean of the neighbours alone."
    )


class MeshSettings(OwnSettings):
    """The keys that the mesh topology adds to an experiment."""

    graph: Annotated[str, FileOrName(GRAPHS, copy_as="graph.txt")] = setting(
        "full", f"A mesh's links: {', '.join(GRAPHS)}, or a file of pairs."
    )
    mesh: MeshOptions = setting(MeshOptions.model_construct(), "The mesh topology.")
