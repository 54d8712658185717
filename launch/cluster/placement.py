"""Where a run's nodes go: this machine, the hosts of a file, Slurm, or machines that join."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path

from pydantic import Field, field_validator

from fedrig.errors import BadInput
from fedrig.launch.run.loading import validated
from fedrig.launch.terminal.output import shown_path
from fedrig.protocols.config.files import read_toml
from fedrig.protocols.config.schema import FEW_EDGES, MAX_EDGES, Experiment
from fedrig.protocols.config.section import Names, Section
from fedrig.protocols.topologies.names import role_of, with_role

NODE_NAME = re.compile(r"cloud|sensor|(edge|fog)-(0|[1-9]\d*)")


def port_range(text: str) -> tuple[int, int]:
    """The first and last port in text such as "7000-7010". Raises `ValueError`."""
    match = re.fullmatch(r"\s*(\d{1,5})\s*(?:[-–:]\s*(\d{1,5})\s*)?", text)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ValueError('Write ports like "7000-7010"')
    return int(match[1]), int(match[2] or match[1])


class SshHost(Section):
    """One `[[host]]` of a hosts file."""

    ssh: str
    address: str | None = None  # what other nodes dial; by default, the name in `ssh`
    nodes: Names = []
    ports: str | None = None
    python: str | None = None

    @field_validator("ssh", "address")
    @classmethod
    def _is_one_word(cls, text: str) -> str:
        if not re.fullmatch(r"[\w\[:][\w.@:/%\[\]+-]*", text := text.strip()):
            raise ValueError("Give only a name, such as ubuntu@vm1. Options go into ssh_config")
        return text

    @field_validator("nodes")
    @classmethod
    def _are_nodes(cls, names: list[str]) -> list[str]:
        if not all(map(NODE_NAME.fullmatch, names)):
            raise ValueError("Nodes are called cloud, fog-0, edge-0 and so on")
        return names

    @field_validator("ports")
    @classmethod
    def _is_a_range(cls, text: str) -> str:
        port_range(text)
        return text

    @property
    def dialed(self) -> str:
        """The name or address at which other nodes reach this host."""
        name = self.ssh.rpartition("@")[2]
        return self.address or re.sub(r":\d+/?$", "", name.removeprefix("ssh://")).strip("[]")


class HostsFile(Section):
    """The machines that nodes are placed on over SSH."""

    ssh_config: str | None = None
    host: list[SshHost] = Field(min_length=1, max_length=MAX_EDGES)

    @classmethod
    def read(cls, path: Path) -> HostsFile:
        """The checked contents of a hosts file."""
        values, _ = read_toml(path)
        try:
            hosts = validated(cls, values)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        placed = [name for host in hosts.host for name in host.nodes]
        if twice := [name for name, times in Counter(placed).items() if times > 1]:
            raise BadInput(f"{path} places {twice[0]} twice. Keep one.")
        if hosts.ssh_config is None:
            return hosts
        config = (path.parent / Path(hosts.ssh_config).expanduser()).absolute()
        if not config.is_file():
            raise BadInput(f"{path} names {config} as ssh_config, and there is no such file.")
        return hosts.model_copy(update={"ssh_config": str(config)})


def spread(names: Sequence[str], wishes: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each host's nodes: those that it asks for, and the rest evenly over those that ask for none.

    A sensor goes with its edge.
    """
    known = set(names)
    placed = [[name for name in wish if name in known] for wish in wishes]
    free = [nodes for nodes, wish in zip(placed, wishes, strict=True) if not wish] or placed
    taken = {name for nodes in placed for name in nodes}
    for name in sorted((name for name in names if name not in taken), key="sensor".__eq__):
        beside = [nodes for nodes in placed if "edge-0" in nodes] if name == "sensor" else free
        min(beside, key=len).append(name)
    return placed


def packed(names: Sequence[str], processes: int | None, cores: int) -> list[list[str]]:
    """The nodes of each process on one host. Only edges share one, and they are dealt in turn.

    Their updates then come in about node order, and an aggregator can add them up as they do.
    """
    edges = with_role("edge", names)
    count = min(len(edges), processes or (len(edges) if len(edges) <= FEW_EDGES else cores))
    alone = [[name] for name in names if role_of(name) != "edge"]
    return alone + [edges[first::count] for first in range(count)]


@dataclass(frozen=True)
class Placement:
    """Where a run's nodes go. With nothing set, they all run on this machine."""

    hosts: HostsFile | None = None
    slurm: str | None = None  # further arguments for Slurm
    listen: str | None = None
    wait: int = 0  # edges that are started by hand; in a lobby, so many start the run
    processes: int | None = None  # for the edges of each host
    options: tuple[str, ...] = field(default=(), repr=False)  # the same, for a command line
    has_lobby: bool = False  # then all edges are started by hand
    spare: int | None = None  # a lobby's places for latecomers

    @classmethod
    def chosen(
        cls,
        hosts: str | PathLike[str] | None = None,
        slurm: bool | str = False,
        listen: str | None = None,
        wait: int | None = None,
        processes: int | None = None,
        lobby: bool = False,
        spare: int | None = None,
    ) -> Placement:
        """From the arguments of a command or function, which may name only one kind of place."""
        if sum(map(bool, (hosts, slurm, listen))) > 1:
            raise BadInput("Choose one of --hosts, --slurm and --listen.")
        is_awaited = lobby or wait is not None
        if bool(listen) != is_awaited or not 0 < (1 if wait is None else wait) <= MAX_EDGES:
            raise BadInput(
                "Give --listen HOST:PORT together with --wait N, the edges that will join, or "
                "with --lobby, to start with whoever has."
            )
        if spare is not None and not (lobby and isinstance(spare, Integral) and spare >= 0):
            raise BadInput("--spare goes with --lobby, and takes a whole number from 0.")
        if processes is not None and not (isinstance(processes, Integral) and processes > 0):
            raise BadInput(f"--processes takes a whole number from 1, and not {processes!r}.")
        arguments = slurm if isinstance(slurm, str) else "" if slurm else None
        options: tuple[str, ...] = ()
        if hosts:
            options = "--hosts", shown_path(Path(hosts).absolute())
        elif listen:
            options = "--listen", listen, *(("--lobby",) if lobby else ("--wait", str(wait)))
        elif slurm:
            options = (f"--slurm-args={arguments}",) if arguments else ("--slurm",)
        if processes:
            options += "--processes", str(processes)
        file = HostsFile.read(Path(hosts)) if hosts else None
        return cls(file, arguments, listen, wait or 0, processes, options, lobby, spare)

    def with_clock(self, settings: Experiment) -> Experiment:
        """Real hosts have speeds of their own, so there the clock is measured unless one is set."""
        if settings.clock or not self.is_remote:
            return settings
        return settings.model_copy(update={"clock": "measured"})

    @property
    def is_remote(self) -> bool:
        """Whether any node may be on another machine."""
        return bool(self.hosts or self.listen) or self.slurm is not None
