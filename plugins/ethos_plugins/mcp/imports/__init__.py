"""Servers from the `mcpServers` JSON that other MCP clients keep."""
