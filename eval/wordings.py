"""Answers about the operations example's results, in English and Polish. Each value in one knows how to be wrong."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from driver import Json

ZONE = ZoneInfo("Europe/Warsaw")
WORDS = {
    "en": "zero one two three four five six seven eight nine ten eleven twelve",
    "pl": "zero jeden dwa trzy cztery pięć sześć siedem osiem dziewięć dziesięć jedenaście dwanaście",
}
MONTHS = "stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia"
PERSIAN = str.maketrans("0123456789", "۰۱۲۳۴۵۶۷۸۹")


@dataclass
class Value:
    kind: str
    right: str
    corrupted: str
    swapped: str | None = None  # the same column's value in another row, where the sentence is about one row


Answer = list[str | Value]


class Writer:
    """A corrupted value is a near miss. It is never one that its own column holds: that is a swap."""

    def __init__(self, dice: random.Random, language: str, rows: list[Json]) -> None:
        self.dice, self.language, self.rows = dice, language, rows

    def pick(self, english: Answer, polish: Answer) -> Answer:
        return polish if self.language == "pl" else english

    def near(self, number: int, taken: set[int]) -> int:
        steps = [-3, -2, -1, 1, 2, 3, 5, 10]
        return self.dice.choice([n for step in steps if (n := number + step) > 0 and n not in taken] or [number + 1000])

    def count(self, number: int, kind: str = "count") -> Value:
        style = self.dice.choice(["digits", "digits", "words", "persian"])

        def spell(n: int) -> str:
            words = WORDS[self.language].split()
            if style == "words" and n < len(words):
                return words[n]
            return str(n).translate(PERSIAN) if style == "persian" else str(n)

        return Value(kind, spell(number), spell(self.near(number, set())))

    def other(self, row: Json, column: str, spell: Callable[[Json], str]) -> str | None:
        others = [spell(other) for other in self.rows if spell(other) != spell(row) and other[column] != row[column]]
        return self.dice.choice(others) if others else None

    def number(self, row: Json, column: str, kind: str) -> Value:
        wrong = self.near(row[column], {other[column] for other in self.rows})
        return Value(kind, str(row[column]), str(wrong), self.other(row, column, lambda row: str(row[column])))

    def name(self, row: Json, column: str) -> Value:
        stem = row[column].rstrip("0123456789")
        digits = row[column].removeprefix(stem)
        taken = {int(other[column].removeprefix(stem)) for other in self.rows if other[column].startswith(stem)}
        wrong = f"{stem}{self.near(int(digits), taken):0{len(digits) if digits[0] == '0' else 1}}"
        return Value("identifier", row[column], wrong, self.other(row, column, lambda row: row[column]))

    def time(self, row: Json, column: str) -> Value:
        def in_words(time: datetime) -> str:
            if self.language == "pl":
                return f"{time.day} {MONTHS.split()[time.month - 1]} {time.year} r. o godz. {time:%H:%M}"
            return f"{time:%B} {time.day}, {time.year} at {time:%-I:%M %p}"

        spellings: list[tuple[str, Callable[[datetime], str]]] = [
            ("time", lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}"),
            ("time", lambda time: f"{time:%Y-%m-%d %H:%M} UTC"),
            ("local time", lambda time: f"{time.astimezone(ZONE):%d.%m.%Y, %H:%M}"),
            ("local time", lambda time: in_words(time.astimezone(ZONE))),
        ]
        kind, spell = self.dice.choice(spellings)

        def of(row: Json) -> str:
            return spell(datetime.fromisoformat(row[column]))

        time = datetime.fromisoformat(row[column])
        shifts = [timedelta(minutes=n) for n in (-20, -1, 1, 7)] + [timedelta(hours=3), timedelta(days=-1)]
        wrong = [text for shift in shifts if (text := spell(time + shift)) not in map(of, self.rows)]
        return Value(kind, of(row), self.dice.choice(wrong), self.other(row, column, of))

    def age(self, row: Json, column: str) -> Value:
        """Rounding up is right too, so a wrong age is at least two off."""
        hours = (datetime.now(UTC) - datetime.fromisoformat(row[column])).total_seconds() / 3600
        amount, units = (int(hours), ["hours", "godz."]) if hours < 48 else (int(hours / 24), ["days", "dni"])
        unit = units[self.language == "pl"]
        return Value("duration", f"{amount} {unit}", f"{self.near(amount, {amount + 1, amount - 1})} {unit}")


def hosts(writer: Writer) -> Answer:
    row, count = writer.dice.choice(writer.rows), writer.count(len(writer.rows))
    name, address = writer.name(row, "name"), writer.name(row, "address")
    english: Answer = ["I found ", count, " hosts in that state. Host ", name, " has the address ", address, "."]
    return writer.pick(english, ["Liczba hostów w tym stanie: ", count, ". Host ", name, " ma adres ", address, "."])


def tickets(writer: Writer) -> Answer:
    row, count = writer.dice.choice(writer.rows), writer.count(len(writer.rows))
    key, host = writer.number(row, "id", "identifier"), writer.name(row, "host")
    if writer.dice.random() < 0.5:
        age = writer.age(row, "opened")
        english: Answer = ["Ticket #", key, " on ", host, " was opened ", age, " ago. There are ", count, " in all."]
        return writer.pick(english, ["Zgłoszenie ", key, " dla ", host, " otwarto ", age, " temu. Łącznie: ", count])
    time = writer.time(row, "opened")
    english = ["You have **", count, "** open tickets.\n1. Ticket ", key, ": ", host, ", since ", time, "."]
    return writer.pick(english, ["Masz ", count, " otwartych zgłoszeń.\n- nr ", key, " (", host, "), od ", time, "."])


def groups(writer: Writer) -> Answer:
    column = writer.dice.choice(["host", "title"])
    value, size = writer.dice.choice(list(Counter(row[column] for row in writer.rows).items()))
    count = writer.count(size, "count in a group")
    return writer.pick([f"For {value} there are ", count, " tickets."], [f"Dla {value} jest ", count, " zgłoszeń."])


def totals(writer: Writer) -> Answer:
    row = writer.dice.choice(writer.rows)
    cell, total = writer.number(row, "tickets", "cell"), writer.count(sum(row["tickets"] for row in writer.rows), "sum")
    site, status = row["site"], {"open": "otwartych", "closed": "zamkniętych"}[row["status"]]
    english: Answer = [f"Site {site} has ", cell, f" {row['status']} tickets. The total is ", total, "."]
    return writer.pick(english, [f"W {site} jest ", cell, f" {status} zgłoszeń. Razem jest ich ", total, "."])


def events(writer: Writer) -> Answer:
    row = writer.dice.choice(writer.rows)
    host, time = writer.name(row, "host"), writer.time(row, "at")
    count = writer.count(sum(other["severity"] == row["severity"] for other in writer.rows), "count in a group")
    level = row["severity"]
    english: Answer = ["In the last 24 hours there were ", count, f" events of severity {level}. ", host, " reported"]
    polish: Answer = ["Było ", count, f" zdarzeń o wadze {level}. ", host, f" zgłosił „{row['message']}” ", time, "."]
    return writer.pick([*english, f' "{row["message"]}" on ', time, "."], polish)


KINDS: list[tuple[str, Json, Callable[[Writer], Answer]]] = [
    ("inventory.hosts", {"state": "down"}, hosts),
    ("inventory.hosts", {"state": "up"}, hosts),
    ("ops.tickets", {}, tickets),
    ("ops.tickets", {}, tickets),
    ("ops.tickets", {}, groups),
    ("ops.count_tickets", {}, totals),
    ("ops.events", {"severity": 3}, events),
]
