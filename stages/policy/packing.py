"""Sequences laid end to end in micro-batches, with each distinct prefix stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Tokens = Sequence[int]
Shape = Literal["tree", "rows", "padded"]
"""`tree` shares prefixes under a mask. `rows` shares nothing and needs no mask. `padded` is rows
for the model's own attention, the one shape that suits every architecture."""


@dataclass
class Pack:
    """One forward pass. A node is a token together with everything before it."""

    shape: Shape
    members: list[int] = field(default_factory=list)
    """Which of the given sequences are here."""
    paths: list[list[int]] = field(default_factory=list)
    """For each member, the node of each of its tokens. Nodes are in depth-first order."""
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)

    def add(self, member: int, sequence: Tokens, shared: int) -> None:
        """Append a sequence whose first `shared` tokens are those of the one before."""
        first = len(self.tokens)
        self.tokens += sequence[shared:]
        self.positions += range(shared, len(sequence))
        inherited = self.paths[-1][:shared] if shared else []
        self.paths.append([*inherited, *range(first, len(self.tokens))])
        self.members.append(member)

    @property
    def computed(self) -> int:
        """The tokens that go through the model, padding included."""
        if self.shape == "padded":
            return len(self.paths) * max(map(len, self.paths))
        return len(self.tokens)


def pack(sequences: Sequence[Tokens], budget: int, pair_cost: float | None) -> list[Pack]:
    """Micro-batches of at most `budget` tokens; a longer sequence gets one to itself.

    `pair_cost` is the work of one token attending to another, relative to the rest of a token's
    work. None means that the model has to use its own attention.
    """
    if pair_cost is None:
        by_length = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        return list(fill("padded", sequences, by_length, budget))
    # In sorted order, no earlier sequence shares more with one than its neighbour does.
    ordered = sorted(range(len(sequences)), key=lambda index: tuple(sequences[index]))
    packs, unshared = [], []
    for tree in fill("tree", sequences, ordered, budget):
        if _pays_for_its_mask(tree, pair_cost):
            packs.append(tree)
        else:
            unshared += tree.members
    return [*packs, *fill("rows", sequences, unshared, budget)]


def fill(
    shape: Shape, sequences: Sequence[Tokens], order: list[int], budget: int
) -> Iterator[Pack]:
    current = Pack(shape)
    for member in order:
        sequence, shared = sequences[member], 0
        if current.members:
            if shape == "tree":
                shared = _common_prefix(sequences[current.members[-1]], sequence)
            added = len(current.paths[0]) if shape == "padded" else len(sequence) - shared
            if current.computed + added > budget:
                yield current
                current, shared = Pack(shape), 0
        current.add(member, sequence, shared)
    if current.members:
        yield current


def _common_prefix(first: Tokens, second: Tokens) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _pays_for_its_mask(tree: Pack, pair_cost: float) -> bool:
    """A masked kernel visits every pair of nodes; a causal one, half the pairs of each row."""
    nodes = len(tree.tokens)
    as_rows = sum(len(path) * (1 + pair_cost * len(path) / 2) for path in tree.paths)
    return nodes * (1 + pair_cost * nodes) < as_rows
