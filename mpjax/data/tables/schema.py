"""What each column of a table is for, and what was learnt of it. A run stores it."""

from typing import Any, NamedTuple, Self

from mpjax.data.files import listed

FEATURE_ROLES = ("number", "flag", "category", "vector")


class Column(NamedTuple):
    name: str
    role: str  # "label", "candidates", "group", "ignored", or one of `FEATURE_ROLES`
    reason: str = ""  # why it is ignored
    words: tuple[str, ...] = ()  # of a category
    shares: tuple[float, ...] = ()  # of the filled cells that hold each word
    blank: float | None = None  # what a flag's empty cell stands for
    size: int = 1  # of a vector
    scale: tuple[float, ...] = ()  # the least and the greatest number, or length of a vector
    sizes: tuple[float, ...] = ()  # see `evidence.sizes`
    zeros: float = 1.0  # the share of the numbers that were 0
    gaps: float = 1.0  # the share of the cells that were empty
    filled: int = 0  # the number of the others


class Schema(NamedTuple):
    columns: tuple[Column, ...]
    has_header: bool = True

    def __str__(self) -> str:
        """Say it in one line.

        >>> print(Schema((Column("y", "label"), Column("a", "number"), Column("n", "ignored", "a counter"))))
        the labels are 'y'; the features are 1 number ('a'); left out 'n' as a counter
        """
        titles = {
            "label": "the labels are",
            "candidates": "the candidates are",
            "group": "rows are grouped by",
        }
        clauses = [f"{title} {self.name_of(role)!r}" for role, title in titles.items() if self.name_of(role)]
        kinds = []
        for role, plural in zip(FEATURE_ROLES, ("numbers", "flags", "categories", "vectors"), strict=True):
            names = [column.name for column in self.columns if column.role == role]
            if names:
                kinds.append(f"{len(names):,} {plural if len(names) > 1 else role} ({listed(names, most=3)})")
        clauses.append(f"the features are {', '.join(kinds)}")
        for reason in dict.fromkeys(column.reason for column in self.columns if column.reason):
            names = [column.name for column in self.columns if column.reason == reason]
            clauses.append(f"left out {listed(names)} as {reason}")
        return "; ".join(clauses)

    def name_of(self, role: str) -> str | None:
        return next((column.name for column in self.columns if column.role == role), None)

    @property
    def beside_labels(self) -> list[Column]:
        return [column for column in self.columns if column.role not in ("label", "candidates")]

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role in FEATURE_ROLES]

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each of a row's inputs."""
        return tuple(
            f"{column.name}[{index}]" if column.role == "vector" else column.name
            for column in self.features
            for index in range(column.size)
        )

    @property
    def categories(self) -> dict[str, list[str]]:
        return {column.name: list(column.words) for column in self.features if column.role == "category"}

    def to_json(self) -> dict[str, Any]:
        defaults = Column._field_defaults
        columns = [
            {field: value for field, value in column._asdict().items() if value != defaults.get(field)}
            for column in self.columns
        ]
        return self._asdict() | {"columns": columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(tuple(Column(**column) for column in stored["columns"]), stored.get("has_header", True))
