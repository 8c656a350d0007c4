"""Capturing a whole step as one CUDA graph, so that it costs one launch and not hundreds."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from lagrange_consistency.training.batches import Batch

EAGER_CALLS = 3  # these create the optimiser's state and let cuDNN choose its kernels


class Captured:
    """Takes one step again and again, on batches of fixed shapes. All else that varies must be in tensors."""

    def __init__(self) -> None:
        self.calls, self.capturing = 0, False
        self.inputs: list[Batch] = []
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def take(self, step: Callable[[Sequence[Batch]], None], pieces: Sequence[Batch]) -> None:
        self.inputs = self.inputs or [piece.map(torch.empty_like) for piece in pieces]
        for fixed, piece in zip(self.inputs, pieces, strict=True):
            for target, source in zip(fixed, piece, strict=True):
                if isinstance(target, Tensor) and isinstance(source, Tensor):
                    target.copy_(source)
        if self.calls <= EAGER_CALLS:
            self.capturing = self.calls == EAGER_CALLS
            self.stream.wait_stream(torch.cuda.current_stream())
            with self._context():
                step(self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
        if self.calls >= EAGER_CALLS:  # capturing records the step without taking it
            self.graph.replay()
        self.calls += 1

    def _context(self) -> AbstractContextManager[object]:
        if self.capturing:
            gc.collect()  # freeing an older graph in mid-capture would end the capture
            return torch.cuda.graph(self.graph, stream=self.stream)
        return torch.cuda.stream(self.stream)
