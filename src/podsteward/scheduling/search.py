"""Looks for a node for each member, under the rules that tie the members to each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podsteward.core.pod import Tie
from podsteward.scheduling.affinity import Neighbours
from podsteward.scheduling.classes import (
    Join,
    MemberClass,
    Role,
    Spread,
    count_domains,
    join_domains,
    spread_levels,
)
from podsteward.scheduling.nodes import NodeSet, first_of, numbers_in, union
from podsteward.scheduling.pool import Pool, slots

MAX_STEPS_BACK = 200  # Packing is hard in general, and a pass must end within milliseconds.


class _State(NamedTuple):
    """_State is what the members placed so far have changed for the rest."""

    closed: tuple[NodeSet, ...]  # For each role.
    near: dict[Join, tuple[NodeSet, ...]]
    levels: dict[Spread, dict[int, NodeSet]]


@dataclass(frozen=True, slots=True)
class Found:
    """Found is the result of a search. `nodes` has one for each member, in the classes' order."""

    nodes: list[int] | None
    placed: int = 0  # If there is no answer: how many members a simple try placed.
    proven: bool = False  # And whether there can be none.


class Search:
    """Search tries each member on its first free node, and steps back where that leads nowhere."""

    def __init__(
        self,
        classes: Sequence[MemberClass],
        pool: Pool,
        neighbours: Neighbours,
        *,
        opener: MemberClass | None = None,
    ) -> None:
        """`opener` is one member that has its node before the scheduler sees any other."""
        classes, self.opener = [opener, *classes] if opener else classes, opener
        self.classes, self.pool, self._eligibility = classes, pool, pool.eligibility
        self.roles = list(dict.fromkeys(each.role for each in classes))
        number = {role: n for n, role in enumerate(self.roles)}
        self.role_number = {each: number[each.role] for each in classes}
        self._apart = [[one.apart_from(other) for other in self.roles] for one in self.roles]
        self._line = [(each, n) for each in classes for n in range(len(each.pods))]
        self._taken: dict[int, Counter[str]] = defaultdict(Counter)
        spreads = {spread for role in self.roles for spread in role.spreads}
        self._few_domains = {
            s
            for s in spreads
            if count_domains(s.term.key, s.nodes, pool.eligibility, up_to=s.min_domains)
            < s.min_domains
        }
        self._labelled, self.is_per_node = pool.eligibility.labelled, pool.eligibility.is_per_node
        self._start = _State(
            (0,) * len(self.roles),
            {r.join: join_domains(r.join, pool, neighbours) for r in self.roles if r.join},
            {spread: spread_levels(spread, pool, neighbours) for spread in spreads},
        )

    def run(self) -> Found:
        nodes = [node for _, _, node in self.greedy() if node is not None]
        self._taken.clear()
        if len(nodes) == len(self._line):
            return Found(nodes)
        if len(self.classes) == 1 and self.is_order_free(self.roles[0]):
            return Found(None, len(nodes), proven=True)
        alone = (each for each in self.classes if not each.role.join)
        if not all(self.has_room(each, each.nodes, len(each.pods)) for each in alone):
            return Found(None, len(nodes), proven=True)
        found, proven = self._depth_first()
        self._taken.clear()
        return Found(found, len(nodes), proven)

    def is_order_free(self, role: Role) -> bool:
        """Return whether as many pods of a role are placed, whichever open node each one takes."""
        shared = [key for key in role.apart_from(role) if not self.is_per_node(key)]
        spreads = [each for each in role.spreads if each.term in role.selected_by]
        return len(shared) + len(spreads) <= 1 and not (role.ties or self.starts_anywhere(role))

    @property
    def needs_order(self) -> bool:
        """Return whether a member could close a node to one that is planned before it."""
        spreads = ((each, s.term) for each in self.classes for s in each.role.spreads)
        return self.opener is not None or any(
            other is not each and term in other.role.selected_by
            for each, term in spreads
            for other in self.classes
        )

    def starts_anywhere(self, role: Role) -> bool:
        """Return whether the role's first pod chooses the domain to which the others must follow."""
        return role.meets(role.join) and not any(self._start.near[role.join])

    def open_at_first(self, each: MemberClass) -> NodeSet:
        return self._open(each, self._start)

    def has_room(self, each: MemberClass, nodes: NodeSet, count: int) -> bool:
        """Return whether these nodes could take so many of a class, other members aside."""
        for key in (apart := each.role.apart_from(each.role)):
            if nodes & ~self._labelled(key):
                apart = apart - {key}  # The rule does not hold on a node that lacks the label.
            elif count_domains(key, nodes, self._eligibility, up_to=count) < count:
                return False
        for node in numbers_in(nodes):
            fit = slots(each.role.shape, self.pool.room[node], self._taken.get(node, {}))
            if (count := count - (min(fit, 1) if apart else fit)) <= 0:
                break
        return count <= 0

    def greedy(self) -> Iterator[tuple[MemberClass, int, int | None]]:
        """Yield each member's class and its number there, with the first node that is open to it."""
        state = self._start
        for each, number in self._line:
            node = first_of(options) if (options := self._open(each, state)) else None
            state = state if node is None else self._place(each, node, state)
            yield each, number, node

    def _depth_first(self) -> tuple[list[int] | None, bool]:
        trail: list[tuple[int, _State, NodeSet]] = []  # A choice, and what else there was.
        state, steps_back = self._start, 0
        options = self._options(0, state, 0)
        while True:
            if options:
                trail.append((node := first_of(options), state, options))
                if len(trail) == len(self._line):
                    return [node for node, _, _ in trail], False
                state = self._place(self._line[len(trail) - 1][0], node, state)
                options = self._options(len(trail), state, node)
                continue
            if not trail or (steps_back := steps_back + 1) > MAX_STEPS_BACK:
                return None, not trail
            node, state, options = trail.pop()
            self._taken[node].subtract(dict(self._line[len(trail)][0].role.shape.requests))
            options &= ~self._interchangeable(node, state)

    def _options(self, position: int, state: _State, last: int) -> NodeSet:
        each, number = self._line[position]
        options = self._open(each, state)
        for tie in () if number else each.role.ties:
            options &= self._with_room_for(tie, options, self.classes[self.classes.index(each) :])
        if each.role.spreads:  # A full domain may open again, so nothing can be ruled out.
            return options
        if number:  # Its pods are alike, so only one order of the same nodes need be tried.
            options &= -1 << last
        if not number and each.role.meets(each.role.join) and not any(state.near[each.role.join]):
            return self._in_roomy_domains(each, options)
        return options if number > 1 or self.has_room(each, options, len(each.pods) - number) else 0

    def _with_room_for(self, tie: Tie, nodes: NodeSet, unplaced: Sequence[MemberClass]) -> NodeSet:
        """Return the domains of these nodes in which each class that shares a claim has room."""
        users = [each for each in unplaced if tie in each.role.ties]
        return union(
            one
            for one in self._eligibility.domains(tie.key).values()
            if one & nodes and all(self.has_room(e, one & e.nodes, len(e.pods)) for e in users)
        )

    def _in_roomy_domains(self, each: MemberClass, nodes: NodeSet) -> NodeSet:
        domains = self.join_choices(each.role, nodes)
        return union(one for one in domains if self.has_room(each, one, len(each.pods)))

    def join_choices(self, role: Role, nodes: NodeSet) -> list[NodeSet]:
        """Split these nodes into the sets within which the role's pods would be together."""
        choices = []
        while together := nodes:
            for term in role.join:
                together &= self._eligibility.domain(term.key, first_of(nodes))
            choices.append(together)
            nodes &= ~together
        return choices

    def _open(self, each: MemberClass, state: _State) -> NodeSet:
        role, nodes = each.role, each.nodes & ~state.closed[self.role_number[each]]
        if role.join:
            near = state.near[role.join]
            first = not any(near) and role.meets(role.join)
            for term, beside in zip(role.join, near, strict=True):
                nodes &= self._labelled(term.key) if first else beside
        for spread in role.spreads:
            levels = {count: some for count, some in state.levels[spread].items() if some}
            least = 0 if spread in self._few_domains else min(levels, default=0)
            most = least + spread.max_skew - (spread.term in role.selected_by)
            nodes &= union(some for count, some in levels.items() if count <= most)
        return nodes

    def _place(self, each: MemberClass, node: int, state: _State) -> _State:
        role, domain, every = each.role, self._eligibility.domain, self._eligibility.every
        (taken := self._taken[node]).update(dict(role.shape.requests))
        outside = 0
        if role.join and not any(state.near[role.join]) and each is not self.opener:
            # It may start anywhere only if no pod that it wants is placed, and any may come first.
            outside = union(every & ~domain(t.key, node) for t in role.join)
        closed = tuple(
            before
            | (outside if other.meets(role.join) else 0)
            | union(every & ~domain(tie.key, node) for tie in role.ties if tie in other.ties)
            | union(domain(key, node) for key in keys)
            | (not slots(other.shape, self.pool.room[node], taken)) << node
            for before, keys, other in zip(
                state.closed, self._apart[self.role_number[each]], self.roles, strict=True
            )
        )
        near = state.near | {
            join: tuple(some | domain(t.key, node) for t, some in zip(join, beside, strict=True))
            for join, beside in state.near.items()
            if role.meets(join)
        }
        levels = state.levels | {
            spread: _one_more(counts, domain(spread.term.key, node) & spread.nodes)
            for spread, counts in state.levels.items()
            if spread.term in role.selected_by and spread.nodes >> node & 1
        }
        return _State(closed, near, levels)

    def _interchangeable(self, node: int, state: _State) -> NodeSet:
        """Return the nodes that would lead nowhere either, as they are in every way like this one."""
        touched = union(1 << n for n, taken in self._taken.items() if any(taken.values()))
        if touched >> node & 1:
            return 1 << node
        resources = {name for role in self.roles for name, _ in role.shape.requests}
        nodes = self.pool.alike(node, resources) & ~touched
        keys = {rule.key for role in self.roles for rule in role.selected_by}
        keys |= {tie.key for role in self.roles for tie in role.ties}
        for some in (
            *(each.nodes for each in self.classes),
            *state.closed,
            *(beside for near in state.near.values() for beside in near),
            *(level for levels in state.levels.values() for level in levels.values()),
            *map(self._labelled, keys),
            *(self._eligibility.domain(key, node) for key in keys if not self.is_per_node(key)),
        ):
            nodes &= some if some >> node & 1 else ~some
        return nodes | 1 << node


def _one_more(levels: dict[int, NodeSet], domain: NodeSet) -> dict[int, NodeSet]:
    count = next(count for count, nodes in levels.items() if nodes & domain)
    return levels | {count: levels[count] & ~domain, count + 1: levels.get(count + 1, 0) | domain}
