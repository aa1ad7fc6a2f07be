"""Progress bars. They appear only inside `show_progress`, if stderr is a terminal, and after a short delay."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator

DISPLAY_DELAY_SECONDS = 0.5
_label: contextvars.ContextVar[str | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def show_progress(label: str = "working") -> Iterator[None]:
    """Show a progress bar with `label` for long operations within this block, if stderr is a terminal."""
    token = _label.set(label if sys.stderr is not None and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        _label.reset(token)


def is_progress_enabled() -> bool:
    """Return whether an operation that starts now may show a progress bar."""
    return _label.get() is not None


@contextlib.contextmanager
def open_progress_bar(n_steps: int) -> Iterator[Callable[[], object]]:
    """Yield a callback to call after each of `n_steps`. Nested progress bars are disabled within the block."""
    label = _label.get()
    if label is None or n_steps < 2:
        yield lambda: None
        return
    from tqdm import tqdm

    token = _label.set(None)
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    try:
        with tqdm(total=n_steps, desc=label, leave=False, delay=DISPLAY_DELAY_SECONDS, bar_format=bar_format) as bar:
            yield bar.update
    finally:
        _label.reset(token)
