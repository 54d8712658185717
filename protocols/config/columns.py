"""The types of the settings that are keyed by a table's own columns and values."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedrig.protocols.config.section import Names, Numbers, Section, setting

# Their keys are the user's words, which may be numbers or hold dots, and are taken as they are.
MAP_KEYS = ("class_weights", "rename", "labels", "factors", "columns")


def _as_text(value: object) -> object:
    """From Python, a spelling may come as a number or a truth value, and "missing" as None."""
    if isinstance(value, dict):
        return {str(key): _as_text(inner) for key, inner in value.items()}
    return "" if value is None else str(value) if isinstance(value, int | float) else value


Spellings = Annotated[dict[str, str], BeforeValidator(_as_text)]
Labels = Annotated[dict[str, str | dict[str, str]], BeforeValidator(_as_text)]
Factors = dict[str, Annotated[Numbers, Field(min_length=1, max_length=2)]]


class DeclaredColumn(Section):
    """What a column must hold at every site. A kind, or a list of categories, will do."""

    kind: Literal["number", "category", "date"] = setting("number", "What a declared column holds.")
    unit: str = setting(
        "", "A declared column's unit. It is checked at sites whose cells name a unit."
    )
    range: Numbers = setting(
        [],
        "The lowest and the highest value that a site's mean of a declared column may have. With "
        "differential privacy, the column is also scaled by this range.",
    )
    categories: Names = setting([], "The values that a declared column may have. Default: any.")

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        if value in ("number", "category", "date"):
            return {"kind": value}
        if isinstance(value, list) or (isinstance(value, str) and "," in value):
            value = {"categories": value}
        if isinstance(value, str):
            raise ValueError("Give number, category, date, or a list of categories")
        is_listed = isinstance(value, dict) and value.get("categories")
        return {"kind": "category", **value} if is_listed and isinstance(value, dict) else value

    @model_validator(mode="after")
    def _has_two_ends(self) -> Self:
        if self.range and (len(self.range) != 2 or self.range[0] > self.range[1]):
            raise ValueError("Its range is the least and then the most, such as [40, 600]")
        return self
