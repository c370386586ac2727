"""What a run finds, and its table."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..markdown import table


@dataclass(frozen=True)
class Row:
    """A figure of ours. `limit` bounds its ratio to the baseline, or without one, the figure."""

    measure: str
    ours: float
    unit: str = "ms"
    against: str = ""
    baseline: float | None = None
    limit: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.baseline is None else self.ours / self.baseline

    @property
    def verdict(self) -> str:
        if self.limit is None:
            return ""
        return (
            "met" if (self.ours if self.ratio is None else self.ratio) <= self.limit else "missed"
        )

    @property
    def target(self) -> str:
        if self.limit is None:
            return ""
        return f"≤ {figure(self.limit, self.unit if self.baseline is None else 'x')}"


@dataclass
class Section:
    name: str
    rows: list[Row] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=dict)
    failure: str | None = None
    seconds: float = 0


@dataclass
class Run:
    setting: list[str]
    whole: bool
    sections: list[Section] = field(default_factory=list)

    def save(self, path: Path) -> None:
        record = asdict(self)
        for section, stored in zip(self.sections, record["sections"], strict=True):
            for row, fields in zip(section.rows, stored["rows"], strict=True):
                fields |= {"ratio": row.ratio, "verdict": row.verdict}
        path.write_text(json.dumps(record))

    @classmethod
    def load(cls, path: Path) -> "Run":
        record = json.loads(path.read_text())
        for section in record["sections"]:
            for row in section["rows"]:
                del row["ratio"], row["verdict"]
            section["rows"] = [Row(**row) for row in section["rows"]]
        return cls(record["setting"], record["whole"], [Section(**s) for s in record["sections"]])

    def markdown(self) -> str:
        header = ["Section", "Measure", "Against", "Ours", "Baseline", "Ratio", "Target", "Result"]
        rows, failures = [], []
        for section in self.sections:
            rows += [[section.name, *cells(row)] for row in section.rows]
            if section.failure:
                rows.append([section.name, "", "", "", "", "", "", "**failed**"])
                failures.append(f"The section {section.name} failed: {section.failure}")
        setting = "\n".join(f"- {line}" for line in self.setting)
        return "\n\n".join([setting, table(header, rows, text_columns=3), *failures])


def cells(row: Row) -> list[str]:
    return [
        row.measure,
        row.against,
        figure(row.ours, row.unit),
        figure(row.baseline, row.unit),
        figure(row.ratio, "x"),
        row.target,
        "**missed**" if row.verdict == "missed" else row.verdict,
    ]


def figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 5):.3g}"
    return f"{number} {unit}".strip()
