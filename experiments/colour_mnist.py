"""Can a penalty make a network read shape on ColorMNIST, where colour alone gives every training label?

The protocol is that of Rieger et al. (2020). Its validation images have the test colours, so choosing a
weight or an epoch on them uses knowledge of the shift. The test images are scored once, after every choice.
"""

import copy
import gzip
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from lagrange_consistency.models.backbones import lenet
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.storage import cache_folder, write_bytes
from lagrange_consistency.training.device import keep_freed_memory, mixed_precision

SHARED, RAW = Path("../shared/data/mnist"), Path("MNIST/raw")
CPU = torch.device("cpu")
BATCH, HIDDEN, TRAINING_IMAGES, PIXELS = 256, 500, 54_000, 8
COLOURS = torch.tensor(
    [
        *((1, 0, 0), (0.945, 0.525, 0), (0.791, 0.889, 0), (0.278, 0.834, 0), (0, 0.779, 0.173)),
        *((0, 0.723, 0.563), (0, 0.445, 0.668), (0, 0.068, 0.613), (0.248, 0, 0.557), (0.502, 0, 0.502)),
    ]
)
Split = tuple[Tensor, Tensor]


def load_mnist(root: Path | None = None) -> tuple[Split, Split]:
    """Return the training and test sets, each as uint8 images [N, 28, 28] and labels [N].

    `root` holds torchvision's `MNIST/raw`, packed or not, and is only read. Without it, MNIST is downloaded.
    """
    folder = root or SHARED
    if not (folder / RAW / "train-images-idx3-ubyte").is_file():
        archives, folder = sorted((folder / RAW).glob("*.gz")), cache_folder() / "mnist"
        for archive in archives:
            write_bytes(folder / RAW / archive.stem, gzip.decompress(archive.read_bytes()))
    train, test = (torchvision.datasets.MNIST(folder, part, download=True) for part in (True, False))
    return (train.data, train.targets), (test.data, test.targets)


class ColourMnist:
    """In this data set digit c has colour c in training, and colour 9 - c in validation and test."""

    def __init__(self, root: Path | None) -> None:
        (ink, labels), test = load_mnist(root)
        self.splits = {
            "train": (ink[:TRAINING_IMAGES], labels[:TRAINING_IMAGES]),
            "validation": (ink[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]),
            "test": test,
        }
        ink, labels = self.splits["train"]
        self.inked = (ink > 0).sum(dim=0).flatten().float()
        grey, colours = ink.flatten(1) / 255, COLOURS[labels]
        self.mean = grey.mean(dim=1) @ colours / len(ink)
        self.std = (grey.square().mean(dim=1) @ colours.square() / len(ink) - self.mean.square()).sqrt()

    def batch(self, split: str, rows: Tensor) -> Split:
        """Return standardised images [B, 3, 28, 28] and their labels."""
        ink, labels = (part[rows] for part in self.splits[split])
        colours = COLOURS[labels if split == "train" else 9 - labels] / (255 * self.std)
        images = ink[:, None] * colours[..., None, None] - (self.mean / self.std)[:, None, None]
        return images.contiguous(memory_format=torch.channels_last), labels

    def pixels(self, count: int) -> Tensor:
        """Draw masks of one pixel each. A pixel's chance follows how often it is inked."""
        return one_hot(self.inked.multinomial(count, replacement=True), 28 * 28).view(count, 1, 28, 28).bool()


Model = Callable[[Tensor], Tensor]
Penalty = Callable[[Model, Tensor, ColourMnist], tuple[Tensor, Tensor]]


def no_penalty(model: Model, images: Tensor, data: ColourMnist) -> tuple[Tensor, Tensor]:
    return model(images), images.new_zeros(1)


def on_pixels(name: str) -> Penalty:
    """Apply a penalty to one pixel of each image, times 8, which has the mean of the protocol's 8 pixels."""

    def penalty(model: Model, images: Tensor, data: ColourMnist) -> tuple[Tensor, Tensor]:
        logits, values = PENALTIES[name](model, images, data.pixels(len(images)))
        return logits, PIXELS * values

    return penalty


def chroma_gradients(model: Model, images: Tensor, data: ColourMnist) -> tuple[Tensor, Tensor]:
    """Penalise the centred logits' squared slope along every change of a pixel that keeps its R + G + B.

    The prior knowledge is that hue and saturation say nothing, which is what turning the images grey would
    encode. The network sees only the unchanged images. A random mix of the logits stands for all of them.
    """
    logits = model(images.requires_grad_())
    mix = torch.randn_like(logits)
    mixed = (logits * (mix - mix.mean(dim=1, keepdim=True))).sum()
    slopes = torch.autograd.grad(mixed, images, create_graph=True)[0].contiguous() / data.std[:, None, None]
    return logits, (slopes - slopes.mean(dim=1, keepdim=True)).square().sum(dim=(1, 2, 3))


@dataclass(frozen=True)
class Method:
    name: str
    penalty: Penalty
    weight: float
    epochs: int
    published: str


METHODS = (
    Method("Plain", no_penalty, 0, 1, "0.2 ± 0.2"),
    Method("CDEP", on_pixels("cdep-sigmoid"), 5000, 4, "31.0 ± 2.3"),
    Method("RRR", on_pixels("input-gradients"), 10_000, 1, "0.2 ± 0.1"),
    Method("Expected gradients", on_pixels("expected-gradients"), 30, 1, "10.0 ± 0.1"),
    Method("Chroma gradients", chroma_gradients, 1, 1, ""),
)


class Network(nn.Module):
    """This LeNet has fp32 logits, since the published penalty raises them beyond what bf16 tells apart."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone, self.head = lenet(3, HIDDEN), nn.Linear(HIDDEN, 10)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(CPU):
            features = self.backbone(images)
        return self.head(features.float())


@torch.no_grad()
def accuracy(model: Model, data: ColourMnist, split: str) -> float:
    """Return the network's accuracy in per cent."""
    batches = (data.batch(split, rows) for rows in torch.arange(len(data.splits[split][1])).split(500))
    right = torch.cat([model(images).argmax(dim=1) == labels for images, labels in batches])
    return 100 * right.float().mean().item()


def train(method: Method, data: ColourMnist, seed: int) -> tuple[float, Network]:
    """Train, and return the best validation accuracy of any epoch with the network that had it."""
    torch.manual_seed(seed)
    model, epochs = Network(), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-3, fused=True)
    for _ in range(method.epochs):
        for rows in torch.randperm(TRAINING_IMAGES).split(BATCH):
            images, labels = data.batch("train", rows)
            logits, values = method.penalty(model, images, data)
            optimizer.zero_grad()
            loss = cross_entropy(logits, labels) + method.weight * values.mean()
            loss.backward(inputs=list(model.parameters()))
            optimizer.step()
        epochs.append((accuracy(model, data, "validation"), copy.deepcopy(model)))
    return max(epochs, key=lambda epoch: epoch[0])


def main(root: Path | None = None, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print the slides' table: accuracy in per cent, as the mean and standard deviation over seeds.

    Args:
        root: A folder that holds torchvision's `MNIST/raw`. Default: the shared copy, or else a download.
        seeds: One training of each method for each.
    """
    keep_freed_memory()
    data = ColourMnist(root)
    print("| ColorMNIST | Weight | Most epochs | Validation | Test | Slides |\n|---|---|---|---|---|---|")
    for method in METHODS:
        validation, models = zip(*(train(method, data, seed) for seed in seeds), strict=True)
        test = [accuracy(model, data, "test") for model in models]
        cells = [method.name, f"{method.weight:g}", str(method.epochs), _spread(validation), _spread(test)]
        print("|", " | ".join([*cells, method.published]), "|", flush=True)


def _spread(values: Sequence[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


if __name__ == "__main__":
    tyro.cli(main)
