"""What every contestant serves: four tools that are timed, and enough others to make 100."""

import os

from pydantic import BaseModel

URL = os.environ["DATABASE_URL"]
POOL_SIZE = 16
OTHERS = [f"other_{n}" for n in range(96)]
ROWS = [
    {"id": n, "name": f"item {n}", "price": n * 1.5, "in_stock": n % 2 == 0} for n in range(1000)
]


class Row(BaseModel):
    id: int
    name: str
    price: float
    in_stock: bool


class Page(BaseModel):
    rows: list[Row]


PAGE = Page(rows=ROWS)
