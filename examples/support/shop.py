"""A support agent's tools, as functions in its own process. Usage: shop.py ORDER AMOUNT"""

import sys

from guard import Refused, guarded


@guarded("shop.order")
def order(id: int) -> str:
    return f"Order {id}: one kettle, delivered"


@guarded("shop.refund")
def refund(id: int, amount: float) -> str:
    return f"Refunded {amount} on order {id}"


if __name__ == "__main__":
    try:
        print(order(id=int(sys.argv[1])))
        print(refund(id=int(sys.argv[1]), amount=float(sys.argv[2])))
    except Refused as refusal:
        sys.exit(str(refusal))
