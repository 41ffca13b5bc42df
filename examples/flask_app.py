"""A paging endpoint in Flask: newest first, with a time range and a field filter.

ZPAGE_URL=./events-data flask --app examples/flask_app.py run
curl 'localhost:5000/page?pageIndex=0&pageSize=10&start=2024-05-01T00:00Z&end=2024-06-01T00:00Z&level=error'
"""

from datetime import UTC, datetime
from typing import Annotated

from flask import Flask, request
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

import zpage
from zpage.present import jsonable, page_object


class Event(BaseModel):
    id: int | None = None
    at: Annotated[AwareDatetime, zpage.Sort] = Field(default_factory=lambda: datetime.now(UTC))
    level: Annotated[str, zpage.Tag] = "info"
    message: str


class Paging(BaseModel):
    pageIndex: int = Field(0, ge=0)
    pageSize: int = Field(10, ge=1, le=1000)


LOOKUPS = {"start": "at__gte", "end": "at__lt", "level": "level"}


def create_app(target=None):
    app = Flask(__name__)
    events = zpage.connect(target).collection("event", Event, order_by="-at")

    @app.get("/page")
    def page():
        paging = Paging.model_validate(request.args.to_dict())
        lookups = {lookup: request.args[name] for name, lookup in LOOKUPS.items() if request.args.get(name)}
        found = events.where(**lookups).page(paging.pageIndex + 1, paging.pageSize)
        return page_object(found, quote_big_integers=True)

    @app.post("/events")
    def add():
        return jsonable(events.add(Event.model_validate(request.json)), quote_big_integers=True), 201

    @app.errorhandler(ValidationError)
    def invalid(error):
        first = error.errors()[0]
        return {"detail": f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}."}, 400

    @app.errorhandler(zpage.Error)
    def failed(error):
        if isinstance(error, zpage.InvalidQuery | zpage.InvalidValue | zpage.Conflict):
            return {"detail": str(error)}, 400
        app.logger.error(error)
        return {"detail": "The events cannot be reached now."}, 503

    return app
