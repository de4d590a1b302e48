"""A class in the form of TRL's `environment_factory`: its public methods are the model's tools.

data: {train: "counter.py:problems"}
rollout: {environment: "counter.py:Counter", max_tokens: 512}
"""


def problems():
    return [
        {"prompt": "Use the tool, then say that you are done.", "goal": n} for n in range(1, 99)
    ]


class Counter:
    def reset(self, goal, **row):
        self.goal, self.count = goal, 0
        return f" Bring the counter from 0 to {goal}."

    def add(self, amount: int) -> int:
        """Add to the counter, and return its new value.

        Args:
            amount: From -50 to 50.
        """
        if abs(amount) > 50:
            raise ValueError("at most 50 at a time")
        self.count += amount
        return self.count

    def get_reward(self):
        return float(self.count == self.goal)
