from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

from psycopg2.extras import RealDictCursor
from pydantic import BaseModel, Field

from flask_mcp import MCP, Context, ToolError
from shop import store

mcp = MCP(
    name="shop", version="1.0", instructions="Order from the shop, as the signed-in customer."
)
mcp.token_loader(store.customer_by_token)

Status = Literal["open", "cancelled"]


class Item(BaseModel):
    sku: str = Field(description="A product's code, from list_products.")
    quantity: int = Field(1, ge=1, le=1000)


class Product(BaseModel):
    sku: str
    name: str
    price: Decimal
    stock: int


class Order(BaseModel):
    id: int
    status: Status
    total: Decimal
    placed_at: datetime


class Day(BaseModel):
    date: date
    orders: int
    spent: Decimal
    cancelled: Decimal


class Spending(BaseModel):
    days: list[Day]


class OutOfStock(Exception):
    def __init__(self, sku: str) -> None:
        self.sku = sku


@mcp.errorhandler(OutOfStock)
def out_of_stock(error: OutOfStock) -> ToolError:
    return ToolError("That item is sold out.", code="OUT_OF_STOCK", details={"sku": error.sku})


def rows(ctx: Context, sql: str, *parameters: object) -> list:
    with ctx.db.cursor(cursor_factory=RealDictCursor) as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []


@mcp.tool(always_on=True)
def my_account(ctx: Context) -> dict:
    """Say who the caller is, and how many orders they have."""
    sql = """SELECT name, (SELECT count(*) FROM orders WHERE user_id = users.id) AS orders
             FROM users WHERE id = %s"""
    return rows(ctx, sql, ctx.user.id)[0]


@mcp.tool
def list_products(ctx: Context) -> list[Product]:
    """List what the shop sells."""
    return rows(ctx, "SELECT * FROM products ORDER BY sku")


@mcp.tool
def list_orders(ctx: Context, status: Status = "open") -> list[Order]:
    """List the caller's orders, newest first.

    Args:
        status: Only the orders in this state.
    """
    sql = "SELECT * FROM orders WHERE user_id = %s AND status = %s ORDER BY id DESC LIMIT 100"
    return rows(ctx, sql, ctx.user.id, status)


@mcp.tool(ui="orders.html", meta={"ui": {"prefersBorder": True}})
def chart_orders(ctx: Context, days: Annotated[int, Field(ge=1, le=90)] = 30) -> Spending:
    """Show what the caller has spent on each of the last days, as a chart."""
    sql = """SELECT current_date - ago AS date,
                    count(id) FILTER (WHERE status = 'open') AS orders,
                    coalesce(sum(total) FILTER (WHERE status = 'open'), 0) AS spent,
                    coalesce(sum(total) FILTER (WHERE status = 'cancelled'), 0) AS cancelled
             FROM generate_series(0, %s - 1) AS ago
             LEFT JOIN orders ON placed_at::date = current_date - ago AND user_id = %s
             GROUP BY ago ORDER BY ago DESC"""
    return Spending(days=rows(ctx, sql, days, ctx.user.id))


@mcp.tool(mutating=True)
def place_order(ctx: Context, items: Annotated[list[Item], Field(min_length=1)]) -> Order:
    """Order some products. If any is sold out, nothing is ordered."""
    (order,) = rows(ctx, "INSERT INTO orders (user_id) VALUES (%s) RETURNING id", ctx.user.id)
    total = Decimal(0)
    for item in items:
        take = (
            "UPDATE products SET stock = stock - %s WHERE sku = %s AND stock >= %s RETURNING price"
        )
        if not (taken := rows(ctx, take, item.quantity, item.sku, item.quantity)):
            raise OutOfStock(item.sku)
        rows(
            ctx, "INSERT INTO order_items VALUES (%s, %s, %s)", order["id"], item.sku, item.quantity
        )
        total += taken[0]["price"] * item.quantity
    ctx.on_commit(lambda: ctx.log("order placed", order_id=order["id"]))
    return rows(ctx, "UPDATE orders SET total = %s WHERE id = %s RETURNING *", total, order["id"])[
        0
    ]


@mcp.tool(mutating=True, annotations={"destructiveHint": True})
def cancel_order(ctx: Context, order_id: int) -> Order:
    """Cancel one of the caller's open orders, and put its items back in stock."""
    cancel = """UPDATE orders SET status = 'cancelled'
                WHERE id = %s AND user_id = %s AND status = 'open' RETURNING *"""
    if not (cancelled := rows(ctx, cancel, order_id, ctx.user.id)):
        raise ToolError("You have no such open order.", code="NOT_FOUND")
    for item in rows(ctx, "SELECT sku, quantity FROM order_items WHERE order_id = %s", order_id):
        rows(
            ctx,
            "UPDATE products SET stock = stock + %s WHERE sku = %s",
            item["quantity"],
            item["sku"],
        )
    return cancelled[0]
