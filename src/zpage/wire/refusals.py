"""Turns what redis-py reports into zpage errors that name the cause and the fix."""

import re

from redis import exceptions

from zpage.errors import AccessDenied, Error, ServerError, ServerFull, Unavailable, Unsupported

#: What a server says when it takes no writes from anybody, and why it does.
_STOPPED = {
    "MISCONF": "it cannot save to its disk. See its log, and make room or put its folder right",
    "NOREPLICAS": "it has fewer replicas than its min-replicas-to-write. Bring them back",
}
_UNAFFECTED = "A range of the field that is sorted by needs none, nor does a query that a compound index serves."


def explain(cause: Exception, server: str) -> Error:
    """The error for ``cause``, met while talking to ``server`` (a label with no password in it)."""
    error = _choose(cause, server)
    error.__cause__ = cause
    return error


def is_from_replica(reply: object) -> bool:
    return isinstance(reply, exceptions.ResponseError) and (
        isinstance(reply, exceptions.ReadOnlyError) or bool(re.search("(read ?only|stale) replica", str(reply)))
    )


def is_from_wrong_server(reply: object) -> bool:
    """Whether to connect anew, because the server's name may lead to another primary by now."""
    return is_from_replica(reply) or isinstance(reply, exceptions.MasterDownError)


def lacks_scratch(reply: object) -> bool:
    """Whether a query was refused the scratch bitmap that it needs: see rows/partition.lua."""
    return isinstance(reply, exceptions.ResponseError) and "NOSCRATCH" in str(reply)


def refuses_writes(error: Exception) -> bool:
    """Whether the error of an attempt to write means that this client can only read, for now or for good."""
    cause = error.__cause__
    is_stopped = isinstance(cause, exceptions.ResponseError) and any(word in str(cause) for word in _STOPPED)
    return is_stopped or is_from_replica(cause) or lacks_scratch(cause) or _is_denied(cause)


def _is_denied(cause: object) -> bool:
    phrases = ("can't run this command", "ACL failure", "can't access at least one", "read-only scripts")
    return isinstance(cause, exceptions.NoPermissionError) or any(phrase in str(cause) for phrase in phrases)


def _without_scratch(cause: Exception, server: str) -> Error:
    needs = f"This query needs a scratch bitmap, which {server} does not write"
    if is_from_replica(cause):
        return Unsupported(
            f"{needs}: it is a read-only replica. Connect to its primary, with the replica in `replicas=`, or set "
            f"its replica-read-only to no. {_UNAFFECTED}"
        )
    if _is_denied(cause):
        return AccessDenied(
            f"{needs} for this user. Allow it +evalsha and +@write on the keys zpage:*:scratch:*. {_UNAFFECTED}"
        )
    said = str(cause).partition("NOSCRATCH ")[2].partition(" script: ")[0]
    return Unavailable(f"{needs} now: {_STOPPED.get(said.partition(' ')[0], said.rstrip('.'))}. {_UNAFFECTED}")


def _choose(cause: Exception, server: str) -> Error:
    said = str(cause).rstrip(".") or type(cause).__name__
    if lacks_scratch(cause):
        return _without_scratch(cause, server)
    if isinstance(cause, exceptions.AuthenticationError):
        return AccessDenied(f"{server} rejects the login ({said}). Check the user and password in the URL.")
    if _is_denied(cause):
        return AccessDenied(f"{server} denies this user the command ({said}). Widen the user's ACL.")
    if isinstance(cause, exceptions.OutOfMemoryError) or "maxmemory" in said:
        return ServerFull(f"{server} is full, so nothing was written. Delete data or raise its maxmemory.")
    if "stale replica" in said:
        return Unavailable(f"{server} is a replica that has lost its primary, and serves no stale data.")
    if is_from_replica(cause):
        return Unsupported(f"{server} is a replica, which zpage only reads. Connect to its primary.")
    if isinstance(cause, exceptions.ClusterDownError | exceptions.TryAgainError | exceptions.AskError):
        return Unavailable(f"The cluster at {server} is not serving these keys ({said}). Check its nodes.")
    if said.startswith("BUSY "):
        return Unavailable(f"{server} is held by another client's script. Try again when that has ended.")
    if isinstance(cause, exceptions.ResponseError):
        return ServerError(f"{server} refused a command: {said}.")
    return Unavailable(f"Cannot reach {server} ({said}). Check that it is running and that the URL is right.")
