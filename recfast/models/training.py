"""The epoch loop of every iterative model."""

import math
from collections.abc import Callable

from recfast.errors import DivergenceError, Parameter
from recfast.runtime.progress import open_progress_bar


class EarlyStopping[State]:
    """Keeps the state with the lowest validation error, and stops after `patience` epochs without a lower one."""

    def __init__(self, patience: int) -> None:
        self.best_state: State | None = None
        self._patience, self._best_error, self._best_epoch = patience, math.inf, 0

    def record_error(self, epoch: int, error: float, state: State) -> None:
        """Record that `state`, after `epoch`, has the validation `error`."""
        if error < self._best_error:
            self.best_state, self._best_error, self._best_epoch = state, error, epoch

    def should_stop(self, epoch: int) -> bool:
        """Return whether to stop after `epoch`."""
        return self.best_state is not None and epoch - self._best_epoch >= self._patience


def run_epochs[Result](
    train_epoch: Callable[[int], Result], epochs: range, should_stop: Callable[[int], bool] | None = None
) -> list[Result]:
    """Return `train_epoch(epoch)` for each of `epochs`, until `should_stop(epoch)`, with a progress bar."""
    results = []
    with open_progress_bar(len(epochs)) as advance:
        for epoch in epochs:
            results.append(train_epoch(epoch))
            advance()
            if should_stop is not None and should_stop(epoch):
                break
    return results


def build_divergence_error(epoch: int, learning_rate: float) -> DivergenceError:
    """Return the error for parameters that became too large in `epoch`."""
    message = f"training diverged in epoch {epoch} at learning_rate={learning_rate:g}"
    return DivergenceError(message, value=learning_rate, hint=t"use a lower {Parameter('learning_rate')}")
