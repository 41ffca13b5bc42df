"""Handles the routes that change a collection."""

from typing import Any

from fastapi import HTTPException, Request, Response

from zpage import Conflict, NotFound, Q, UnfitRecords
from zpage.http.collection.body import read_record, restore_integers
from zpage.http.collection.exposure import Resource
from zpage.http.collection.preconditions import Preconditions
from zpage.http.parameters import Parameters, read_id


async def add(resource: Resource, given: Parameters, request: Request) -> Any:
    """Adds a record, and returns it with its id."""
    values = await read_record(resource, request)
    if values.get("id", 0) is None:
        del values["id"]
    return await _add(resource, _permitted(resource, values))


async def put(resource: Resource, given: Parameters, request: Request) -> Any:
    """Replaces a record, or adds it under this id."""
    id, values = await _changes(resource, request)
    preconditions, writable = Preconditions(resource, request), resource.exposed.writable if resource.exposed else ()
    if absent := [name for name in writable if name not in ("id", *values)]:
        raise HTTPException(422, f"PUT needs every writable field, and {absent[0]} is missing. Or use PATCH.")
    while True:
        try:
            return await _replace(resource, id, values, preconditions)
        except NotFound:
            if not resource.may_write("id"):
                raise
        preconditions.expect_match(None)
        try:
            return await _add(resource, values | {"id": id})
        except Conflict as conflict:  # if another client has just added the record, that one is to be replaced
            if conflict.reason != "id" or await resource.collection.get(id) is None:
                raise


async def _replace(resource: Resource, id: str, values: dict[str, Any], preconditions: Preconditions) -> Any:
    if resource.exposed:  # a real put would wipe the fields that this client may not set
        return await _update(resource, id, values, preconditions)
    try:
        return resource.show(await resource.collection.put(values | {"id": id}, only_if=preconditions.only_if))
    except Conflict as conflict:
        if conflict.reason == "only_if":  # for a record that exists, the preconditions raise their own error
            raise resource.missing(id) from None
        raise


async def update(resource: Resource, given: Parameters, request: Request) -> Any:
    """Changes only the fields that are sent."""
    id, values = await _changes(resource, request)
    return await _update(resource, id, values, Preconditions(resource, request))


async def _update(resource: Resource, id: str, values: dict[str, Any], preconditions: Preconditions) -> Any:
    try:
        return resource.show(await resource.collection.update(id, only_if=preconditions.only_if, **values))
    except UnfitRecords:  # the change was made, so an error would mislead, but the record cannot be shown
        return Response(status_code=204)


async def delete(resource: Resource, given: Parameters, request: Request) -> None:
    """Deletes a record."""
    id = read_id(request)
    if not await resource.collection.delete(id, only_if=Preconditions(resource, request).only_if):
        raise resource.missing(id)


async def _changes(resource: Resource, request: Request) -> tuple[str, dict[str, Any]]:
    id, values = read_id(request), await read_record(resource, request)
    if (sent := values.pop("id", None)) is not None and str(sent) != id:
        raise HTTPException(422, "The id in the body is not the one in the path, and an id cannot change.")
    if "only_if" in values:  # a field that an earlier zpage allowed, and that update would take for its condition
        raise HTTPException(422, "A field called only_if cannot be changed. Rename it with `zpage rename-field`.")
    return id, await restore_integers(resource, id, _permitted(resource, values))


def _permitted(resource: Resource, values: dict[str, Any]) -> dict[str, Any]:
    for name in values:
        if not resource.may_write(name):
            raise HTTPException(403, f"{name} is read-only. Leave it out.")
    return values


async def _add(resource: Resource, values: dict[str, Any]) -> Any:
    return resource.show(await resource.collection.add(_scope_values(resource) | values))


def _scope_values(resource: Resource) -> dict[str, Any]:
    """The values that a new record needs to be within ``Q(tenant=7)``, which the client cannot even name."""
    if resource.scope is None:
        return {}
    is_list = {field.name: field.many for field in resource.description.fields}
    equalities = [child for child in Q(resource.scope).children if isinstance(child, tuple) and child[0] in is_list]
    return {name: [value] if is_list[name] else value for name, value in equalities}
