"""What settings are declared with: `setting`, the `Section` base class, and marks for keys."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from fedrig.protocols.config.frozen import MAX_BYTES


def _listed(value: object) -> object:
    """Lets a list be written as "a,b", or as its only item."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Numbers = Annotated[list[float], BeforeValidator(_listed)]


def setting(default: Any, text: str, **limits: Any) -> Any:
    """Declares one key: its default, its help text, and pydantic's limits such as `ge=0`.

    The text must make sense alone, and `--help` shows only its first sentence. Where the default
    depends on other things, end the text with "Default: ...".
    """
    return Field(default=default, description=text, **limits)


class Section(BaseModel):
    """A table of settings. It cannot be changed, and an unknown key in it is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class OwnSettings(Section):
    """The top-level keys that a built-in strategy or topology adds to every experiment.

    A run's settings inherit from all such classes (see `node.settings`), so `settings.mu` works on
    them. The owner reads its keys through `of`, which tells the type checker that they are there.

    Example:
        class FedProxSettings(OwnSettings):
            mu: float = setting(0.01, "FedProx's pull towards the global model.", ge=0)

        FedProxSettings.of(edge.settings).mu
    """

    @classmethod
    def of(cls, settings: Section) -> Self:
        """The same settings, seen as this class."""
        if not isinstance(settings, cls):
            raise TypeError(
                f"{cls.__name__} is not built in. Use `settings.options` for your keys."
            )
        return settings


@dataclass(frozen=True)
class FileOrName:
    """Marks a key, through `Annotated`, whose value is one of `names` or else a file.

    Such a file is found relative to the experiment file, and the run folder keeps a copy of it.
    """

    names: tuple[str, ...]
    copy_as: str
    most_bytes: int = MAX_BYTES


class UsedByEveryRun:
    """Marks an `OwnSettings` key, through `Annotated`, that matters even without its owner."""


def file_keys(model: type[BaseModel]) -> dict[str, FileOrName]:
    """The keys that carry the `FileOrName` mark."""
    marks = ((key, mark) for key, known in model.model_fields.items() for mark in known.metadata)
    return {key: mark for key, mark in marks if isinstance(mark, FileOrName)}
