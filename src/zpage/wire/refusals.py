"""Turns what redis-py reports into zpage errors that name the cause and the fix."""

from redis import exceptions

from zpage.errors import AccessDenied, Error, ServerError, ServerFull, Unavailable, Unsupported


def explain(cause: Exception, server: str) -> Error:
    """The error for ``cause``, met while talking to ``server`` (a label with no password in it)."""
    error = _choose(cause, server)
    error.__cause__ = cause
    return error


def is_from_replica(reply: object) -> bool:
    return isinstance(reply, exceptions.ResponseError) and (
        isinstance(reply, exceptions.ReadOnlyError) or "readonly replica" in str(reply)
    )


def is_from_wrong_server(reply: object) -> bool:
    """Whether to connect anew, because the server's name may lead to another primary by now."""
    return is_from_replica(reply) or isinstance(reply, exceptions.MasterDownError)


def _choose(cause: Exception, server: str) -> Error:
    said = str(cause).rstrip(".") or type(cause).__name__
    if isinstance(cause, exceptions.AuthenticationError):
        return AccessDenied(f"{server} rejects the login ({said}). Check the user and password in the URL.")
    if (
        isinstance(cause, exceptions.NoPermissionError)
        or "can't run this command" in said
        or ("ACL failure" in said or "can't access at least one" in said)
    ):
        return AccessDenied(f"{server} denies this user the command ({said}). Widen the user's ACL.")
    if isinstance(cause, exceptions.OutOfMemoryError) or "maxmemory" in said:
        return ServerFull(f"{server} is full, so nothing was written. Delete data or raise its maxmemory.")
    if is_from_replica(cause):
        return Unsupported(f"{server} is a read-only replica. Connect to its primary.")
    if isinstance(cause, exceptions.ClusterDownError | exceptions.TryAgainError | exceptions.AskError):
        return Unavailable(f"The cluster at {server} is not serving these keys ({said}). Check its nodes.")
    if said.startswith("BUSY "):
        return Unavailable(f"{server} is held by another client's script. Try again when that has ended.")
    if isinstance(cause, exceptions.ResponseError):
        return ServerError(f"{server} refused a command: {said}.")
    return Unavailable(f"Cannot reach {server} ({said}). Check that it is running and that the URL is right.")
