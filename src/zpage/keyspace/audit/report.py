"""What an audit returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    """The keys whose names follow one pattern, and how long they live."""

    #: What the keys' names have in common, in printed form: ``user:*:cart``.
    name: str
    db: int
    #: "zpage index", "collection NAME", or None for keys that zpage does not know.
    owner: str | None
    keys: int
    bytes: int
    #: How many keys fall under each bucket of the histogram.
    ttls: dict[str, int]
    #: The keys that never expire, but for allowed ones and zpage's index.
    leaks: int
    leaked_bytes: int
    #: The name of one leaked key, in printed form.
    example: str | None
    #: The names of as many as the audit was asked for.
    examples: tuple[str, ...] = ()

    @property
    def permanent(self) -> int:
        """How many of its keys have no TTL."""
        return self.ttls["never"]

    @property
    def permanent_share(self) -> float:
        """The same, from 0 to 1."""
        return self.permanent / self.keys

    def as_dict(self) -> dict[str, Any]:
        """The family in JSON's types."""
        return {
            "family": self.name,
            "db": self.db,
            "owner": self.owner,
            "keys": self.keys,
            "bytes": self.bytes,
            "permanent": self.permanent,
            "permanentShare": self.permanent_share,
            "leaks": self.leaks,
            "leakedBytes": self.leaked_bytes,
            "example": self.example,
            "ttls": self.ttls,
        } | ({"examples": list(self.examples)} if self.examples else {})


@dataclass(frozen=True)
class Audit:
    """A server's keys by family, and which of them never expire."""

    server: str
    #: Those that leak the most memory come first.
    families: list[Family]

    @property
    def keys(self) -> int:
        """How many keys there are."""
        return sum(family.keys for family in self.families)

    @property
    def bytes(self) -> int:
        """The memory that they take."""
        return sum(family.bytes for family in self.families)

    @property
    def permanent(self) -> int:
        """How many have no TTL."""
        return sum(family.permanent for family in self.families)

    @property
    def leaks(self) -> int:
        """How many have no TTL although they should."""
        return sum(family.leaks for family in self.families)

    def as_dict(self) -> dict[str, Any]:
        """The audit in JSON's types."""
        totals = {name: getattr(self, name) for name in ("server", "keys", "bytes", "permanent", "leaks")}
        return totals | {"families": [family.as_dict() for family in self.families]}
