"""Print the random number generator's first three states, and its millionth by jump-ahead."""

import recfast as rf


def states(seed: int) -> list[int]:
    """Return the states after draws 1, 2, 3 and 1,000,000 from `seed`."""
    rng, first_states = rf.LCG(seed), []
    for _ in range(3):
        rng.random()
        first_states.append(rng.state)
    rng.advance(1_000_000 - 3)
    return [*first_states, rng.state]


if __name__ == "__main__":
    for seed in (0, 1, 20260218, 4294967295):
        print(seed, states(seed))
