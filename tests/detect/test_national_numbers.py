"""The detectors accept the same generated numbers as python-stdnum, which was written apart from them."""

import string
from collections.abc import Callable
from pathlib import Path
from random import Random

import pytest
from stdnum import iban, luhn
from stdnum.pl import nip, pesel, regon
from stdnum.us import ssn

from scanning import scan_texts

COUNT = 4000


def digits(random: Random, count: int) -> str:
    return "".join(random.choices(string.digits, k=count))


def long_regon(random: Random) -> str:
    """Its first nine digits are mostly a valid short one, or too few would reach the second check."""
    start = digits(random, 8)
    return start + (regon.calc_check_digit(start) if random.random() < 0.8 else "0") + digits(random, 5)


def account(random: Random) -> str:
    country, length = random.choice([("PL", 24), ("DE", 18), ("NO", 11), ("ES", 20), ("GB", 14), ("NL", 10)])
    body = {"GB": "WEST", "NL": "ABNA"}.get(country, "") + digits(random, length)
    check = iban.calc_check_digits(f"{country}00{body}") if random.random() < 0.5 else digits(random, 2)
    return random.choice([iban.format, str])(country + check + body)


KINDS: dict[str, tuple[str, Callable[[Random], str], Callable[[str], bool]]] = {
    "pesel": (
        "pesel",
        lambda random: digits(random, 4) + f"{random.randrange(33):02}" + digits(random, 5),
        pesel.is_valid,
    ),
    "nip": ("nip", lambda random: digits(random, 10), nip.is_valid),
    "short regon": ("regon", lambda random: digits(random, 9), regon.is_valid),
    "long regon": ("regon", long_regon, regon.is_valid),
    "ssn": ("ssn", lambda random: ssn.format(digits(random, 9)), ssn.is_valid),
    "card": ("card", lambda random: "4" + digits(random, random.randrange(12, 19)), luhn.is_valid),
    "iban": ("iban", account, lambda value: iban.is_valid(value, check_country=False)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_named_number_is_found_exactly_when_stdnum_accepts_it(binary: Path, kind: str) -> None:
    name, generate, is_valid = KINDS[kind]
    random = Random(kind)
    values = [generate(random) for _ in range(COUNT)]
    [findings] = scan_texts(binary, ["".join(f"{name}: {value}\n" for value in values)])

    found = {values[finding["line"] - 1] for finding in findings if finding["class"] == name}
    valid = set(filter(is_valid, values))
    assert 100 < len(valid) < COUNT - 100
    assert found == valid
