"""What Python 3.10 lacks. The model may import only the standard library, so no backport."""

import enum
import sys
from typing import TYPE_CHECKING, TypeVar

__all__ = ["Self", "StrEnum"]

if sys.version_info >= (3, 11):
    from enum import StrEnum
    from typing import Self
else:
    if TYPE_CHECKING:
        from typing_extensions import Self
    else:
        Self = TypeVar("Self")

    class StrEnum(str, enum.Enum):
        """An enumeration whose members print as their values."""

        def __str__(self) -> str:
            return str.__str__(self)
