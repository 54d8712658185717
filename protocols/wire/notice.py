"""What a coordinator tells whoever proves the join code, before they take a place."""

from collections.abc import Mapping

from pydantic import BaseModel

from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.version import build

SAME_VERSION = "Install fedrig from the same files on both machines"


class RunNotice(BaseModel):
    """What a run asks of its nodes. A node can check it in a moment, without loading TensorFlow."""

    version: str
    code: dict[str, tuple[str, str]]  # the name and hash of each file of the user's, by setting
    has_lobby: bool = False
    ports: list[int] = []  # that the cloud and the fogs will listen on
    next_codes: list[str] = []  # of the runs that follow at this address, for a node that stays

    @classmethod
    def of(cls, code: Mapping[str, FrozenFile]) -> RunNotice:
        """For a run of this fedrig, with these files of the user's."""
        files = {key: (file.path.name, file.sha256) for key, file in code.items()}
        return cls(version=build(), code=files)

    def refusal(self, version: str, hashes: Mapping[str, str]) -> str | None:
        """Why a node with this fedrig and these files cannot take part, and what to do about it."""
        if version != self.version:
            return (
                f"it has fedrig {version}, and the coordinator has {self.version}. {SAME_VERSION}"
            )
        for key, (file, sha256) in self.code.items():
            if hashes.get(key) != sha256:
                option = f"--{key.replace('_', '-')} {file}:NAME"
                fault = "Its copy differs" if key in hashes else "It was given none"
                return (
                    f"it needs the coordinator's own {file}, given as {option}. {fault}: get the "
                    "file from whoever started the run, and the NAME that they gave"
                )
        return None
