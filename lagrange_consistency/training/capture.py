"""A whole step is captured as one CUDA graph, so that it costs one launch and not hundreds."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lagrange_consistency import collector
from lagrange_consistency.training.batches import Batch

EAGER_CALLS = 3  # these create the optimiser's state and let cuDNN choose its kernels
SYNCHRONIZING = "called a synchronizing CUDA operation"  # PyTorch's warning

Descent = Callable[[Sequence[Batch]], None]


class Captured:
    """This takes one step again and again, on batches of fixed shapes. All else that varies is in tensors.

    Attributes:
        obstacle: Why the step cannot be captured, once that is known. It is then taken eagerly.
    """

    def __init__(self, obstacle: str | None = None) -> None:
        self.calls, self.capturing, self.obstacle = 0, False, obstacle
        self.inputs: list[Batch] = []
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def take(self, step: Descent, micro_batches: Sequence[Batch]) -> None:
        """Take the step exactly once: eagerly at first, and then by replaying its graph."""
        if self.obstacle:
            step(micro_batches)
            return
        self.inputs = self.inputs or [each.map(torch.empty_like) for each in micro_batches]
        for fixed, given in zip(self.inputs, micro_batches, strict=True):
            for target, source in zip(fixed, given, strict=True):
                if isinstance(target, Tensor) and isinstance(source, Tensor):
                    target.copy_(source)
        if self.calls <= EAGER_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):  # a capture that fails does not restore the stream itself
                if self.calls == EAGER_CALLS:
                    self._capture(step)
                elif self.calls == EAGER_CALLS - 1:
                    self._take_watched(step)
                else:
                    step(self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
        if self.calls >= EAGER_CALLS:  # capturing records the step without taking it
            step(self.inputs) if self.obstacle else self.graph.replay()
        self.calls += 1

    def _take_watched(self, step: Descent) -> None:
        """Take the step eagerly, and find out if it waits for the GPU, which a capture does not survive."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step(self.inputs)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        if waits := [each for each in caught if SYNCHRONIZING in str(each.message)]:
            self.obstacle = f"line {waits[0].lineno} of {waits[0].filename} waits for the GPU"

    def _capture(self, step: Descent) -> None:
        self.capturing = True
        with collector.paused():  # freeing an older graph in mid-capture would end the capture
            try:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    step(self.inputs)
            except Exception as error:  # a user's code may raise anything; a real fault recurs eagerly
                self.obstacle = str(error).strip().partition("\n")[0] or type(error).__name__
                # The random generator stays in capture mode, and refuses to draw, until a capture ends well.
                with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self.stream):
                    self.inputs[0].weights.clone()
            finally:
                self.capturing = False
