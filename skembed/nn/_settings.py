"""Shields skembed's use of torch from the modes that the caller has turned on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from .._utils.parallel import thread_limit


@contextmanager
def isolated_torch_settings(n_threads: int | None = None) -> Iterator[None]:
    """Turn gradients on and autocast off, and make new tensors on the CPU.

    torch gets ``n_threads`` threads, or by default keeps its own within any ``threadpool_limits``.
    """
    before = torch.get_num_threads()
    n_threads = n_threads or min(thread_limit() or before, before)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        # Only if need be, since this mode slows every call.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        if n_threads != before:
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(n_threads)
        yield
