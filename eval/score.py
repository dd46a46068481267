"""What a data set's evaluation found."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Score:
    tried: Counter[str] = field(default_factory=Counter)
    passed: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, check: str, row: str, fault: str | None) -> None:
        """Counts one row under one check, which it passed unless there is a fault."""
        self.tried[check] += 1
        if fault is None:
            self.passed[check] += 1
        else:
            self.failures.append(f"{row}: {check}: {fault}")

    def lines(self) -> list[str]:
        counts = [f"{self.passed[check]:>6} / {tried:<6} {check}" for check, tried in self.tried.items()]
        return counts + [f"{'':16}{note}" for note in self.notes] + [f"  FAILED {failure}" for failure in self.failures]
