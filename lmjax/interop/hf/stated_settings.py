"""Reading a file of settings so that none of them is passed over unnoticed."""

import reprlib
from pathlib import Path
from typing import Any, Self

from lmjax.common.errors import require
from lmjax.config.validation import refuse_other_settings
from lmjax.interop.checks import check_setting
from lmjax.io.model_files import read_json


class StatedSettings:
    """A JSON object of settings, of which each must be taken or ignored by name, and any other is refused.

    A setting whose value is null counts as not stated.
    """

    def __init__(self, content: Any, where: object) -> None:
        require(isinstance(content, dict), f"{where}: {reprlib.repr(content)} is not a JSON object.")
        self.where = where
        self.names = list(content)
        self._unread = {name: value for name, value in content.items() if value is not None}

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(read_json(path), path)

    @classmethod
    def read_if_present(cls, path: Path) -> Self:
        return cls.read(path) if path.exists() else cls({}, path)

    def take(self, name: str, hint: Any, default: Any = None) -> Any:
        """Gives the setting's value, which must be of the type `hint`."""
        if name not in self._unread:
            return default
        value = self._unread.pop(name)
        check_setting(name, value, hint, self.where)
        return value

    def require_one_of(self, name: str, *supported: Any) -> Any:
        """Gives the setting's value, which must be one of those supported. The first of them is the default."""
        value = self._unread.pop(name, supported[0])
        require(value in supported, f"{self.where}: {name}={value!r:.200} is not supported.")
        return value

    def ignore(self, *names: str) -> None:
        """Passes over settings that are known to change no output."""
        for name in names:
            self._unread.pop(name, None)

    def refuse_others(self) -> None:
        refuse_other_settings(self._unread, known=(), neutral={}, where=self.where)
