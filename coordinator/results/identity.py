"""A run's identity: its settings, the user's files, its data and fedrig's own code.

Two runs with the same identity compute the same thing. The run folder keeps it as `inputs.json`,
and so does each checkpoint. Resuming and predicting check the folder against it, and a study
reuses a finished run only if its identity is the one wanted.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from fedrig.coordinator.results.files import StoredFile
from fedrig.errors import BadInput
from fedrig.protocols.config.files import KEPT_DATA, TomlTable, as_table
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import CODE_KEYS, Experiment
from fedrig.protocols.config.section import file_keys
from fedrig.protocols.version import build

IDENTITY_FILE = "inputs.json"


def digest(*parts: object) -> str:
    """The SHA-256 of plain values, in hexadecimal. The order of keys does not count."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class RunIdentity(StoredFile):
    """What `inputs.json` holds."""

    settings: TomlTable  # as in `experiment.toml`, so files go by the names of their copies
    files: dict[str, str]  # the hash of each of the user's files, by the setting that names it
    data_sha256: str | None  # None until it is known which table the edges will have
    fedrig: str

    @classmethod
    def of(cls, settings: Experiment, data_sha256: str | None) -> Self:
        """The identity of a run of these settings on this table, by the fedrig that is running."""
        stored = settings.with_files(copies_of(settings))
        if (name := Path(settings.data).name) in KEPT_DATA:
            stored = stored.model_copy(update={"data": name})
        return cls(
            format=cls.FORMAT,
            settings=as_table(stored),
            files={key: file.sha256 for key, file in settings.files.items()},
            data_sha256=data_sha256,
            fedrig=build(),
        )

    @classmethod
    def in_folder(cls, folder: Path) -> Self | None:
        """None for a folder from the first release, which kept no identity."""
        return cls.read(folder / IDENTITY_FILE) if (folder / IDENTITY_FILE).exists() else None

    @property
    def sha256(self) -> str:
        """One hash of it all. The table counts by its contents, and not by where it lies."""
        return digest(self.settings | {"data": self.data_sha256}, self.files, self.fedrig)

    def check_files(self, settings: Experiment, keys: Iterable[str]) -> None:
        """Raises `BadInput` if a file that these settings name is not the one that the run had."""
        for key in keys:
            if key in settings.files and settings.files[key].sha256 != self.files.get(key):
                file = settings.files[key]
                others = ", ".join(list(file.contents)[1:])
                beside = f", or a file that it uses{f' ({others})' if others else ''},"
                raise BadInput(
                    f"{file.path}{beside if key in CODE_KEYS else ''} has been edited or removed "
                    "since "
                    f"the run began, so it is not the run's {key} any more. Put the old text back, "
                    "or "
                    "start a new run."
                )


def copies_of(settings: Experiment) -> dict[str, FrozenFile]:
    """The experiment's files, with the paths that their copies have inside a run folder.

    Code keeps its name. If two files of one name differ, the later goes into a subfolder.
    """
    marks, taken, copies = file_keys(type(settings)), dict[str, bytes](), {}
    for key, file in settings.files.items():
        if key in marks:
            name = marks[key].copy_as
            copies[key] = FrozenFile(path=Path(name), contents={name: file.content})
        elif all(taken.get(name, content) == content for name, content in file.contents.items()):
            copies[key] = FrozenFile(path=Path(file.path.name), contents=file.contents)
            taken |= file.contents
        else:
            copies[key] = FrozenFile(path=Path(key, file.path.name), contents=file.contents)
    return copies
