"""Reading a JSON object of settings so that none of them is skipped unnoticed."""

import reprlib
from pathlib import Path
from typing import Any, Self

from lmjax.common.errors import require
from lmjax.config.validation import refuse_other_settings
from lmjax.interop.checks import check_setting
from lmjax.io.model_files import read_json


class StrictSettings:
    """A JSON object whose keys must each be taken or ignored by name. `refuse_others` refuses the rest.

    A key whose value is null counts as absent.
    """

    def __init__(self, content: Any, where: object) -> None:
        """`where` names the file, or the place in it, for error messages."""
        require(isinstance(content, dict), f"{where}: {reprlib.repr(content)} is not a JSON object.")
        self.where = where
        self.names = list(content)
        self._unread = {name: value for name, value in content.items() if value is not None}

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads the settings in a file."""
        return cls(read_json(path), path)

    @classmethod
    def read_if_present(cls, path: Path) -> Self:
        """Reads the settings in a file. A missing file holds none."""
        if path.exists():
            return cls.read(path)
        return cls({}, path)

    def take(self, name: str, hint: Any, default: Any = None) -> Any:
        """Returns a setting's value, which must be of the type `hint`."""
        if name not in self._unread:
            return default
        value = self._unread.pop(name)
        check_setting(name, value, hint, self.where)
        return value

    def take_one_of(self, name: str, *supported: Any) -> Any:
        """Returns a setting's value, which must be among the supported ones. The first of them is the default."""
        value = self._unread.pop(name, supported[0])
        require(value in supported, f"{self.where}: {name}={value!r:.200} is not supported.")
        return value

    def ignore(self, *names: str) -> None:
        """Skips settings that are known to change no output."""
        for name in names:
            self._unread.pop(name, None)

    def refuse_others(self) -> None:
        """Raises a `UserError` that names a setting which has been neither taken nor ignored."""
        refuse_other_settings(self._unread, known=(), neutral={}, where=self.where)
