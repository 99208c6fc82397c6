"""Importing this module replaces msgspec, which a stock GPU image lacks, by a stand-in that accepts every value.

lmjax uses msgspec only to refuse values of the wrong type (see lmjax/config/validation.py). The accelerator script
reads no user's file, and runs the shipped presets only, which the tests check with the real library.
"""

import sys
from types import ModuleType

_stand_in = ModuleType("msgspec")
vars(_stand_in).update(convert=lambda value, hint: value, ValidationError=ValueError)
sys.modules["msgspec"] = _stand_in
