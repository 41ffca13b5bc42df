"""OnceDB's commands, as scripts for a stock server.

``commands`` turns a command's words into a script and its query. ``ops`` runs that for Python callers, and ``front``
runs it for any Redis client, on that client's own connection.
"""
