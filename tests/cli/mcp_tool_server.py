"""An MCP server on the official SDK, for the wrapper to wrap."""

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("toolbox", log_level="ERROR")
released = anyio.Event()
written = []


@server.tool()
async def read_when_released() -> str:
    await released.wait()
    return "released"


@server.tool()
async def read_and_release(context: Context) -> str:
    await context.report_progress(1, 2)
    released.set()
    return "done"


@server.tool(structured_output=False)
def read_large(size: int) -> str:
    return "é word " * size


@server.tool()
def read_broken() -> str:
    raise ToolError("No such file.")


@server.tool()
def write_file(path: str) -> str:
    written.append(path)
    return ",".join(written)


if __name__ == "__main__":
    server.run()
