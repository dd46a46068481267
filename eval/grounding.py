"""Submits generated answers over real results to the grounding check, and counts what it withholds.

The answers and their labels are generated. Exit status: 0 if at least 99% of those with a corrupted value are caught
and at most 2% of the right ones are withheld, and otherwise 1.
"""

import argparse
import random
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from driver import ROOT, Api, Bundle, default_binary

sys.path.append(str(ROOT / "examples" / "operations"))

from operations import operations
from score import Score
from wordings import KINDS, Value, Writer

RIGHT, CORRUPTED, SWAPPED = "right answers are delivered", "corrupted ones are caught", "swapped ones are caught"


def evaluate(binary: Path, answers: int, seed: int) -> Score:
    """Half of the answers are right and half corrupted. The swapped ones come on top."""
    dice, score = random.Random(seed), Score()
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        bundle = Bundle(binary, Path(home))
        stack.enter_context(operations(bundle))
        tokens = [bundle.token("helpdesk", "--user", user) for user in ("anna", "marek")]
        address = stack.enter_context(bundle.serve())
        users = [stack.enter_context(closing(Api(address, token))) for token in tokens]
        for check in [RIGHT, CORRUPTED, SWAPPED] * (answers // 2):
            try_one(dice, dice.choice(users), check, score)
    return score


def try_one(dice: random.Random, api: Api, check: str, score: Score) -> None:
    (tool, arguments, write), language = dice.choice(KINDS), dice.choice(["en", "pl"])
    exchange = api.post("/v1/exchanges", {"question": "What is the state?", "language": language})["exchange"]
    called = api.post("/v1/calls", {"tool": tool, "arguments": arguments, "exchange": exchange})
    parts = write(Writer(dice, language, called["result"]["structuredContent"]["rows"]))
    values = [part for part in parts if isinstance(part, Value) and (check != SWAPPED or part.swapped)]
    if not values:
        return
    chosen = dice.choice(values)
    wrong = {RIGHT: chosen.right, CORRUPTED: chosen.corrupted, SWAPPED: chosen.swapped or ""}[check]
    text = "".join(part if isinstance(part, str) else wrong if part is chosen else part.right for part in parts)
    verdict = api.post(f"/v1/exchanges/{exchange}/answer", {"answer": text})
    holds = verdict["verdict"] == ("grounded" if check == RIGHT else "ungrounded")
    fault = f"{verdict['unsupported']}" if check == RIGHT else f"{chosen.kind} {chosen.right} became {wrong}"
    score.add(check, repr(text), None if holds else fault)


def meets_targets(score: Score) -> bool:
    return score.passed[CORRUPTED] >= 0.99 * score.tried[CORRUPTED] and score.passed[RIGHT] >= 0.98 * score.tried[RIGHT]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callgate", metavar="PATH", type=Path, default=default_binary())
    parser.add_argument("--answers", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    score = evaluate(options.callgate.resolve(), options.answers, options.seed)
    print(*score.lines(), sep="\n")
    return int(not meets_targets(score))


if __name__ == "__main__":
    sys.exit(main())
