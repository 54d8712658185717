"""Reading a file that another process appends to, and that a resumed run may cut short."""

from pathlib import Path

KEPT_BYTES = 256  # of what was last read; a table's line has a measured time in it


class Tail:
    """Gives each whole line of a file once."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._last = path, 0, b""

    def read(self) -> tuple[bytes, bool]:
        """The lines that are new, and whether they replace all that came before.

        A file that was cut may have grown past its old length since, so its length does not tell.
        """
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            was_cut, self._offset, self._last = bool(self._offset), 0, b""
            return b"", was_cut
        with file:
            file.seek(self._offset - len(self._last))
            if was_cut := file.read(len(self._last)) != self._last:
                self._offset, self._last = file.seek(0), b""
            new = file.read()
        new = new[: new.rfind(b"\n") + 1]
        self._offset += len(new)
        self._last = (self._last + new[-KEPT_BYTES:])[-KEPT_BYTES:]
        return new, was_cut
