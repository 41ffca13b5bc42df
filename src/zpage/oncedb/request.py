"""A checked command, ready for its script."""

from dataclasses import dataclass
from typing import Any

from zpage.storage.layout import pack
from zpage.wire.scripts import Script


@dataclass(slots=True)
class Request:
    script: Script
    query: dict[str, Any]
    writes: bool = False
    #: Whether it may be too long for one script. If so, it follows ``read/steps.lua``.
    stepwise: bool = False

    def packed(self) -> bytes:
        return pack(self.query)
