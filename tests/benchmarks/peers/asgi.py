"""FastMCP and the SDK's own server: async tools, asyncpg, stateless JSON."""

import asyncio
import logging

import asyncpg

from tests.benchmarks.peers.common import OTHERS, PAGE, POOL_SIZE, URL, Page, Row

pools = []


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def leave_as_it_is(connection):
    """asyncpg would otherwise spend a round trip on resetting each connection."""


async def insert(name: str) -> str:
    """Insert a row."""
    if not pools:
        pool = asyncpg.create_pool(
            URL, min_size=POOL_SIZE, max_size=POOL_SIZE, reset=leave_as_it_is
        )
        pools.append(asyncio.ensure_future(pool))
    async with (await pools[0]).acquire() as connection, connection.transaction():
        await connection.execute("INSERT INTO items (name) VALUES ($1)", name)
    return "inserted"


async def rows() -> Page:
    """Give many rows."""
    return PAGE


async def row_list() -> list[Row]:
    """Give many rows, with no model around them."""
    return PAGE.rows


def with_tools(server):
    for name, tool in {
        "add": add,
        "insert": insert,
        "rows": rows,
        "row_list": row_list,
        **dict.fromkeys(OTHERS, add),
    }.items():
        server.tool(name=name)(tool)
    logging.disable(logging.INFO)
    return server


def fastmcp():
    from fastmcp import FastMCP

    return with_tools(FastMCP("peer")).http_app(json_response=True, stateless_http=True)


def sdk():
    from mcp.server.mcpserver import MCPServer

    return with_tools(MCPServer("peer")).streamable_http_app(
        json_response=True, stateless_http=True
    )
