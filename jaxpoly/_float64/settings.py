"""What the kernel needs of JAX, whatever settings the user's program has."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax


@contextmanager
def settings() -> Iterator[None]:
    """They hold for this thread and this block alone. Idle lanes hold NaN."""
    with ExitStack() as stack:
        for setting in (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            stack.enter_context(setting)
        yield


@contextmanager
def eagerly() -> Iterator[None]:
    """`settings`, with programs run at once even while the user's function is being traced."""
    with settings(), jax.disable_jit(False), jax.transfer_guard("allow"), jax.core.eval_context():
        yield
