"""A stdio server on the official Python SDK that runs any SQL on PostgreSQL, and logs each statement first.

Usage: postgres_upstream.py CONNECTION LOG
"""

import json
import sys
from pathlib import Path

import psycopg
from mcp.server.mcpserver import MCPServer
from psycopg.rows import dict_row


def main() -> None:
    address, log = sys.argv[1:]
    server = MCPServer("database", log_level="WARNING")

    @server.tool()
    def query(sql: str) -> str:
        """Runs a statement, and returns its rows as JSON."""
        with Path(log).open("a") as file:
            file.write(json.dumps({"sql": sql}) + "\n")
        with psycopg.connect(address, row_factory=dict_row) as connection:
            return json.dumps(connection.execute(sql.encode()).fetchall())

    server.run()


if __name__ == "__main__":
    main()
