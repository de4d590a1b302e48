"""Sequences laid end to end in micro-batches, with each distinct prefix stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer]
Tokens = Sequence[int] | Indices
Shape = Literal["tree", "rows", "padded"]
"""`tree` shares prefixes under a mask. `rows` shares nothing and needs no mask. `padded` is rows
for the model's own attention, the one shape that suits every architecture."""


@dataclass
class Pack:
    """One forward pass. A node is a token together with everything before it."""

    shape: Shape
    members: list[int] = field(default_factory=list)
    """Which of the given sequences are here."""
    sequences: list[Indices] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)
    """For each member, how many of its first tokens are those of the one before."""
    nodes: int = 0

    def add(self, member: int, sequence: Indices, shared: int) -> None:
        self.members.append(member)
        self.sequences.append(sequence)
        self.shared.append(shared)
        self.nodes += len(sequence) - shared

    @property
    def lengths(self) -> list[int]:
        return [len(sequence) for sequence in self.sequences]

    @property
    def tokens(self) -> Indices:
        """Of each node. Like the next two, made anew: a whole iteration's would take much room."""
        return np.concatenate([s[n:] for s, n in zip(self.sequences, self.shared, strict=True)])

    @property
    def positions(self) -> Indices:
        return np.concatenate(list(map(np.arange, self.shared, self.lengths)))

    @property
    def paths(self) -> list[Indices]:
        """For each member, the node of each of its tokens. Nodes are in depth-first order."""
        paths: list[Indices] = [np.arange(0)]
        first = 0
        for length, shared in zip(self.lengths, self.shared, strict=True):
            paths.append(np.concatenate([paths[-1][:shared], first + np.arange(length - shared)]))
            first += length - shared
        return paths[1:]

    @property
    def subtree_ends(self) -> Indices:
        """For each node, where its descendants end: they are the nodes between the two."""
        ends = np.zeros(self.nodes, np.int64)
        for path in self.paths:
            ends[path] = path[-1] + 1
        return ends

    @property
    def computed(self) -> int:
        """The tokens that go through the model, padding included."""
        return len(self.members) * max(self.lengths) if self.shape == "padded" else self.nodes


def pack(sequences: Sequence[Tokens], budget: int, pair_cost: float | None) -> list[Pack]:
    """Micro-batches of at most `budget` tokens; a longer sequence gets one to itself.

    `pair_cost` is the work of one token attending to another, relative to the rest of a token's
    work. None means that the model has to use its own attention.
    """
    if pair_cost is None:
        by_length = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        return list(fill("padded", sequences, by_length, budget))
    # In sorted order, no earlier sequence shares more with one than its neighbour does.
    ordered = sorted(range(len(sequences)), key=lambda index: _sort_key(sequences[index]))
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
        sequence, shared = np.asarray(sequences[member]), 0
        if current.members:
            if shape == "tree":
                shared = common_prefix(current.sequences[-1], sequence)
            added = len(current.sequences[0]) if shape == "padded" else len(sequence) - shared
            if current.computed + added > budget:
                yield current
                current, shared = Pack(shape), 0
        current.add(member, sequence, shared)
    if current.members:
        yield current


def _sort_key(sequence: Tokens) -> bytes:
    """Big-endian bytes sort as the numbers do."""
    return np.asarray(sequence, ">u4").tobytes()


def common_prefix(first: Indices, second: Indices) -> int:
    most = min(len(first), len(second))
    return int(np.append(first[:most] != second[:most], True).argmax())


def _pays_for_its_mask(tree: Pack, pair_cost: float) -> bool:
    """A masked kernel visits every pair of nodes; a causal one, half the pairs of each row."""
    as_rows = sum(length * (1 + pair_cost * length / 2) for length in tree.lengths)
    return tree.nodes * (1 + pair_cost * tree.nodes) < as_rows
