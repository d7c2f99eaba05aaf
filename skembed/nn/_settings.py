"""Shields skembed's use of torch from the modes that the caller has turned on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from .._utils.parallel import thread_limit


@contextmanager
def isolated_torch_settings() -> Iterator[None]:
    """Gradients on, no autocast, new tensors on the CPU, and any ``threadpool_limits`` kept."""
    limit = thread_limit()
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        # Only if need be, since this mode slows every call.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        if limit is not None and limit < torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(limit)
        yield
