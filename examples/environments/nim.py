"""Nim, a game of three turns or more: take 1 to 3 stones, and whoever takes the last one wins.

data: {train: "nim.py:problems"}
rollout: {environment: "nim.py:Nim", max_turns: 10, turn_tokens: 4, max_tokens: 400}
"""

import random
import re

RULES = "We take 1, 2 or 3 stones in turn. Whoever takes the last stone wins."


def problems():
    """A row needs no prompt and no answer: the environment gives the opening and the reward."""
    return [{"id": n, "stones": 13 + n % 3} for n in range(300)]


class Nim:
    def reset(self, row, seed):
        self.stones = row["stones"]
        self.opponent = random.Random(seed)  # a group's episodes meet the same one
        return self.ask(RULES)

    def step(self, message):
        move = re.search(r"\b[123]\b", message["content"])
        if not move:
            return self.ask("That is no move."), 0.0, False
        self.stones -= int(move[0])
        if self.stones <= 0:
            return [{"role": "user", "content": "You win."}], 1.0, True
        if self.stones <= 3:
            return [{"role": "user", "content": "I take the rest, and win."}], 0.0, True
        taken = self.opponent.randint(1, 3)
        self.stones -= taken
        return self.ask(f"I take {taken}."), 0.0, False

    def ask(self, news):
        content = f"{news} Stones left: {self.stones}. How many do you take: 1, 2 or 3?"
        return [{"role": "user", "content": content}]
