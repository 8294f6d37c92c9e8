"""A survey's results, and the file that keeps them."""

import dataclasses
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.errors import BadInput, one_line

FORMAT = 1
MAX_BYTES = 4 << 20
# Within this and its inverse, no sum or ratio of figures overflows.
_LEAST = 1e-30


@dataclasses.dataclass
class Results:
    """`figures` has one value for each round, by case and then by place.

    `near` is the place beside the device, if that is known, and `skipped` says why a case has none.
    """

    kind: str
    label: str
    unit: str
    higher_is_better: bool = True
    near: str | None = None
    about: dict[str, Any] = dataclasses.field(default_factory=dict)
    figures: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    finished: bool = False

    def as_json(self) -> dict[str, Any]:
        """Return what is saved."""
        return {"format": FORMAT, **dataclasses.asdict(self)}

    def save(self, path: Path) -> None:
        """Replace our own file in one step, so that no interruption leaves half of one."""
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as new:
            json.dump(self.as_json(), new, indent=1)
            new.flush()
            os.fchmod(new.fileno(), path.stat().st_mode)
            os.link(new.name, linked := Path(f"{new.name}.whole"))
            linked.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a saved survey, or raise BadInput."""
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        try:
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            return cls._of(json.loads(data))
        except (ValueError, RecursionError, OverflowError) as error:
            raise BadInput(f"{path} is not a saved survey: {one_line(error, 120)}") from None

    @classmethod
    def _of(cls, document: Any) -> Self:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f"its format is not {FORMAT}, the only one that this release reads")
        for name, kind in _FIELDS.items():
            if not isinstance(document.get(name), kind):
                raise ValueError(f"{name} is missing, or of the wrong type")
        for case, places in document["figures"].items():
            if not isinstance(places, dict) or not all(map(_is_series, places.values())):
                raise ValueError(f"the figures of {case} are not lists of positive numbers")
        return cls(**{name: document[name] for name in _FIELDS if name in document})


_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("kind", "label", "unit"), str),
    **dict.fromkeys(("higher_is_better", "finished"), bool),
    **dict.fromkeys(("about", "figures", "skipped"), dict),
    "near": str | None,
}


def _is_series(values: object) -> bool:
    return isinstance(values, list) and bool(values) and all(map(is_figure, values))


def is_figure(value: object) -> bool:
    """Return whether something can be a measurement."""
    return isinstance(value, int | float) and _LEAST < value < 1 / _LEAST


def claim(path: Path) -> None:
    """Create an empty file, unless anything at all has that name."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise BadInput(f"{path} exists, and a survey only writes new files") from None


def number_text(figure: float) -> str:
    """Return four digits of a figure, or all that stand before its point."""
    return f"{figure:.4g}" if figure < 9999 else f"{figure:.0f}"
