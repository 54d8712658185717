"""When two spellings are one name, or one value."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

# Words for one thing, under the key that they are compared by. F is in both sets, so a set applies
# only where a column's other values belong to it too: see `meanings`.
YES_OR_NO = {
    **dict.fromkeys(("no", "n", "false", "f", "0", "negative", "neg", "absent"), "no"),
    **dict.fromkeys(("yes", "y", "true", "t", "1", "positive", "pos", "present"), "yes"),
}
_SEXES = {
    **dict.fromkeys(("female", "f", "woman", "women"), "female"),
    **dict.fromkeys(("male", "m", "man", "men"), "male"),
}


def folded(name: str) -> str:
    """Names and categories that differ only in case, spacing or letter width are the same."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def in_label_order(names: Iterable[str]) -> list[str]:
    """By value if all are numbers, and otherwise by the alphabet."""
    keys = sorted(names)
    are_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in keys)
    return sorted(keys, key=float) if are_numbers else keys


def meanings(values: Iterable[str], conventions: int = 2) -> dict[str, str]:
    """For each of one column's values, a key that is equal for plain synonyms.

    Yes, Y, true and 1 are one value, and so are M and male. Other words, such as "unknown", may
    stand beside them. Other numbers or letters may not: 1 is no "yes" among the grades 0 to 3.

    Example:
        meanings(["Y", "yes", "No"]) == {"Y": "yes", "yes": "yes", "No": "no"}
    """
    keys = {value: folded(value) for value in values}
    distinct = set(keys.values())
    for synonyms in (_SEXES, YES_OR_NO) if conventions > 1 else ():
        others = distinct - synonyms.keys()
        if 2 * len(others) <= len(distinct) and not any(re.search(r"^.$|\d", o) for o in others):
            return {value: synonyms.get(key, key) for value, key in keys.items()}
    return keys


def places_among(known: Sequence[str], values: Iterable[str]) -> list[int]:
    """For each value, the first of the known names that means the same, or -1.

    Each is judged by itself, so that no value changes what becomes of another.
    """
    exact = {folded(name): at for at, name in reversed(list(enumerate(known)))}

    def place(value: str) -> int:
        if (key := folded(value)) in exact or key not in YES_OR_NO | _SEXES:
            return exact.get(key, -1)
        key_of = meanings([*known, value])
        return next((at for at, name in enumerate(known) if key_of[name] == key_of[value]), -1)

    return list(map(place, values))


def is_same_unit(one: str, other: str) -> bool:
    """Whether two units agree, as µg/L and ug/l or kg and kgs do. One that is not named agrees."""
    micro = (re.sub("^(?:μ|mc)(?=g|mol|l)", "u", folded(unit)) for unit in (one, other))
    plain = [re.sub(r"(?<=\w\w)s?\.?$", "", unit) for unit in micro]
    return not all(plain) or plain[0] == plain[1]


class Names:
    """Finds a column by its name, in any case. Where b and B are both there, case decides."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._by_key: dict[str, str | None] = {}
        for name in self._exact:
            self._by_key[folded(name)] = None if folded(name) in self._by_key else name

    def find(self, name: str) -> str | None:
        """The name as it is spelled here, or None."""
        return name if name in self._exact else self._by_key.get(folded(name))
