"""Shields skembed's use of torch from the modes that the caller has turned on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def isolated_torch_settings(n_threads: int) -> Iterator[None]:
    """Give torch ``n_threads`` threads, turn gradients on and autocast off, and make new tensors
    on the CPU."""
    before = torch.get_num_threads()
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
