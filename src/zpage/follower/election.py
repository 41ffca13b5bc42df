"""Decides, a few times a second, which collections this process follows.

A turn reads all the leases with one script, gives each watch its role, and writes back the leases that differ.

A lease that is vacant, or whose process is no longer alive, goes to whoever asks first. Changes may have gone unseen
then, so a sweep is owed unless the server's count of changes has stood still. A follower that leaves or is outranked
hands its lease over instead: the heir begins to track first, and the follower then empties its queue, so no change is
missed and no query has to wait.
"""

import secrets
import time
from collections.abc import Sequence

from redis.exceptions import ConnectionError, ResponseError

from zpage.follower.leases import ChangeCount, Lease, LeaseReply, Leases, Quiet, Rank
from zpage.follower.listener import Listener
from zpage.follower.watch import Role, Watch
from zpage.follower.work import prefixes
from zpage.wire.effects import Op, Sleep
from zpage.wire.link import Link

TURN_SECONDS = 0.25
#: How long a follower that leaves waits for an heir, which has to take a turn first, and how often it looks.
_HEIR_SECONDS, _HEIR_POLL_SECONDS = 0.35, 0.02
#: How often to look for a cluster's new primaries, and the longest wait to try again a server that would not track.
_CLUSTER_SECONDS, _UNTRACKED_SECONDS = 1.0, 60.0


class Election:
    def __init__(self, link: Link) -> None:
        self._link, self._leases, self._quiet = link, Leases(link), Quiet(link)
        self._listener = Listener(link, self._quiet)
        #: Stands for this process in the leases, until it loses track of the changes.
        self._token, self._former_token = secrets.token_hex(8), ""
        self.turn_at = self._check_at = self._track_at = 0.0
        self._losses, self._retry_seconds = 0, TURN_SECONDS

    @property
    def is_listening(self) -> bool:
        return self._listener.is_tracking

    def poll(self) -> None:
        self._listener.poll()

    def listen(self, watches: Sequence[Watch]) -> None:
        """Gives the watches the reports that have arrived. Raises if some may have been lost."""
        listener, tracked = self._listener, {watch.name: watch for watch in watches if watch.is_tracked}
        listener.poll()
        for name, node, reports in listener.take():
            if name in tracked:
                tracked[name].add_reports(node, reports)
        if listener.has_seen_flush:  # it may be another database's; one of ours has taken the leases with it
            listener.has_seen_flush, self.turn_at = False, 0
        listener.check()
        heard_at = listener.heard_at
        for watch in tracked.values():
            watch.hear(heard_at)

    def reset(self, watches: Sequence[Watch]) -> None:
        """Closes the trackers and draws a new token, which gives up every lease."""
        for watch in watches:
            watch.lose_track(self._listener.heard_count)
        self._listener.close()
        if self._leases.naming(self._token):
            self._former_token = self._token
        self._token = secrets.token_hex(8)

    def turn(self, watches: Sequence[Watch]) -> Op[None]:
        """Takes one turn, with the watches that are not paused."""
        began = time.monotonic()
        self.turn_at = began + TURN_SECONDS
        answer = yield from self._exchange({}, watches)
        yield from self._expect_same_server(answer)
        claims = set()
        for watch in watches:
            with watch.guarded():
                if (yield from self._choose_role(watch, answer)):
                    claims.add(watch)
        abandoned = {self._leases[watch.name].token for watch in claims} - {"", self._token}
        yield from self._track(watches, answer)
        yield from self._owe_sweeps(watches, claims)

        followers = [watch for watch in watches if watch.role is Role.FOLLOWER]
        handed = {watch for watch in followers if self._leases[watch.name].heir in answer.alive} - claims
        yield from self._listener.settle(even_if_silent=bool(handed))
        self.listen(watches)
        for watch in followers:
            if not watch.is_tracked:
                watch.hear(began)
        for watch in handed:
            if not watch.is_tracked:
                watch.sweep_again(is_polling=False)
            with watch.guarded():
                yield from watch.finish()

        wanted = {name: self._given_up(lease) for name, lease in self._leases.naming(self._token).items()}
        wanted |= {watch.name: self._wanted(watch, answer, watch in handed) for watch in watches}
        is_stored = yield from self._store(wanted, watches)
        for watch in watches:
            if watch.role is Role.FOLLOWER:
                watch.publish()
            else:
                watch.stand_by(self._leases[watch.name], began)
            if is_stored:
                watch.is_covered, watch.has_answered = False, True
        if handed or not is_stored:
            self.turn_at = 0
        for token in abandoned if is_stored and answer.may_kill else ():
            yield from self._listener.disconnect(token)

    def leave(self, leaving: Sequence[Watch], watches: Sequence[Watch]) -> Op[None]:
        """Hands each lease to an heir, or else seals it, so that the next process need not sweep."""
        for watch in leaving:
            watch.is_leaving = True
        deadline = time.monotonic() + _HEIR_SECONDS
        while followers := [watch for watch in leaving if watch.role is Role.FOLLOWER]:
            is_late = time.monotonic() > deadline
            if is_late or not any(self._leases[watch.name].is_wanted for watch in followers):
                if (yield from self._seal(followers, watches)) or is_late:
                    return
            elif self.turn_at:
                yield Sleep(_HEIR_POLL_SECONDS)
            yield from self.turn(watches)

    def _seal(self, followers: list[Watch], watches: Sequence[Watch]) -> Op[bool]:
        self.listen(watches)
        for watch in followers:
            yield from watch.finish()
        yield from self._quiet.read()
        yield from self._listener.settle(even_if_silent=True)
        self.listen(watches)
        count, sealed = self._quiet.count, {}
        # Storing the leases will add one change to the count for each.
        seal = count and ChangeCount(count.name, count.value + len(followers))
        for watch in followers:
            lease = self._leases[watch.name]
            if lease.token != self._token:
                return False
            has_seen_all = not watch.has_queue if watch.is_tracked else self._is_quiet(watch, watch.known_count)
            sealed[watch.name] = watch.lease(lease)._replace(token="", seal=seal if has_seen_all else None)
        return (yield from self._store(sealed, ()))

    def _choose_role(self, watch: Watch, answer: LeaseReply) -> Op[bool]:
        """Says whether the watch is to claim a lease that nobody holds."""
        lease = self._leases[watch.name]
        if watch.role is Role.ABSENT and not answer.schemas.get(watch.name):
            return False
        if lease.token == self._token and watch.role in (Role.FOLLOWER, Role.HEIR):
            if watch.role is Role.HEIR:
                watch.inherit(lease)
            if answer.schemas.get(watch.name) != watch.known_schema or not watch.is_built:
                yield from self._refresh(watch, answer)
            return False
        is_held = lease.token != self._token and lease.token in answer.alive
        has_rival = lease.heir != self._token and lease.heir in answer.alive
        if watch.is_leaving or (is_held and (has_rival or lease.rank >= self._rank(watch, answer))):
            watch.resign()
            return False
        if not (is_held and watch.role is Role.HEIR):
            if is_held or watch.role is not Role.STANDBY:  # a standby may have a queue from before it lost track
                watch.resign()
            yield from self._refresh(watch, answer)
            watch.role = Role.HEIR
        return not is_held

    def _refresh(self, watch: Watch, answer: LeaseReply) -> Op[None]:
        yield from watch.handle.refresh()
        watch.known_schema = answer.schemas.get(watch.name)
        watch.wake()

    def _track(self, watches: Sequence[Watch], answer: LeaseReply) -> Op[None]:
        tracked = [watch for watch in watches if watch.role in (Role.FOLLOWER, Role.HEIR) and self._can_track(answer)]
        owners = {prefix: watch.name for watch in tracked for prefix in prefixes(watch.handle.view)}
        added = {name for prefix, name in owners.items() if prefix not in self._listener.owners}
        try:
            yield from self._listener.track(owners, self._token, answer.may_subscribe)
            if owners:
                self._retry_seconds = TURN_SECONDS
        except ResponseError:  # it may pass, as when the server is busy or a hash slot is moving
            self._retry_seconds = min(2 * self._retry_seconds, _UNTRACKED_SECONDS)
            self._track_at, owners, added = time.monotonic() + self._retry_seconds, {}, set()
            if self._listener.is_tracking:
                raise
        names = set(owners.values())
        for watch in watches:
            if watch.role is Role.FOLLOWER and watch.name in added:
                watch.sweep_again(is_polling=False)  # for what has changed since its last sweep began
            watch.is_tracked = watch.name in names

    def _owe_sweeps(self, watches: Sequence[Watch], claims: set[Watch]) -> Op[None]:
        """Decides which watches must sweep. Tracking has begun by now, so any change after the count is reported."""
        polling = [it for it in watches if it.role is Role.FOLLOWER and not (it.is_tracked or it.is_sweeping)]
        if claims or polling:
            yield from self._quiet.read()
        for watch in claims:
            last = self._leases[watch.name]
            is_known = watch.is_covered or self._is_quiet(watch, last.seal) or self._is_quiet(watch, watch.known_count)
            watch.claim(last, has_gap=not is_known)
        for watch in polling:
            if not self._is_quiet(watch, watch.known_count):  # with no tracking, any change is a reason to sweep
                watch.sweep_again(is_polling=True)
        for watch in (*claims, *polling):
            watch.known_count = self._quiet.count

    def _wanted(self, watch: Watch, answer: LeaseReply, is_handed: bool) -> Lease:
        lease = self._leases[watch.name]
        if watch.role is Role.HEIR:
            return lease._replace(heir=self._token)
        if watch.role is not Role.FOLLOWER:
            is_held = lease.token != self._token and lease.token in answer.alive
            return self._given_up(lease)._replace(is_wanted=lease.is_wanted or (is_held and not watch.is_leaving))
        # An heir gets the top rank, so that nobody else applies before it has noticed.
        token, rank = (lease.heir, Rank.REPORTS) if is_handed else (self._token, self._rank(watch, answer))
        if token != lease.token:
            lease = lease._replace(token=token, heir="", is_wanted=False, seal=None)
        return watch.lease(lease)._replace(rank=rank)

    def _given_up(self, lease: Lease) -> Lease:
        token, heir = ("" if each == self._token else each for each in (lease.token, lease.heir))
        return lease._replace(token=token, heir=heir)

    def _store(self, wanted: dict[str, Lease], watches: Sequence[Watch]) -> Op[bool]:
        differing = {name: lease for name, lease in wanted.items() if lease != self._leases[name]}
        return not differing or (yield from self._exchange(differing, watches)).is_applied

    def _exchange(self, leases: dict[str, Lease], watches: Sequence[Watch]) -> Op[LeaseReply]:
        must_be_alive = any(watch.role in (Role.FOLLOWER, Role.HEIR) for watch in watches)
        renews = self._token if must_be_alive and not self._listener.is_subscribed else None
        names = [watch.name for watch in watches if watch.role is not Role.STANDBY]
        answer = yield from self._leases.exchange(leases, renews, names)
        self._quiet.add(answer.writes)
        return answer._replace(alive=[token for token in answer.alive if token != self._former_token])

    def _expect_same_server(self, answer: LeaseReply) -> Op[None]:
        """Raises if the link may reach another server than the trackers do, as after a failover."""
        listener, losses, self._losses = self._listener, self._losses, self._link.losses
        may_be_elsewhere = listener.is_tracking and not listener.is_subscribed and losses != self._losses
        if may_be_elsewhere or (self._leases.naming(self._token) and self._token not in answer.alive):
            raise ConnectionError("The server no longer knows this follower.")
        if self._link.is_cluster and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _CLUSTER_SECONDS
            yield from listener.expect_same_servers()

    def _can_track(self, answer: LeaseReply) -> bool:
        return answer.may_track and time.monotonic() >= self._track_at

    def _rank(self, watch: Watch, answer: LeaseReply) -> Rank:
        if watch.is_leaving:
            return Rank.LEAVES
        if not self._can_track(answer):
            return Rank.SWEEPS
        return Rank.REPORTS if watch.listeners else Rank.TRACKS

    def _is_quiet(self, watch: Watch, since: ChangeCount | None) -> bool:
        return not watch.handle.view.schema.tagged and self._quiet.is_since(since)  # each shard has its own count
