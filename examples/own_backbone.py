"""Compares the methods on a backbone of your own. Run it with `python -m examples.own_backbone`."""

from torch import nn

from lagrange_consistency import Comparison, Recipe, compare, load_model


def build() -> nn.Module:
    """Build a module from normalised images [B, channels, S, S] to features [B, 96]."""
    layers: list[nn.Module] = []
    for width in (16, 32, 64, 96):
        # A lazy layer finds out its number of input channels, so grey and colour tasks both work.
        layers += [nn.LazyConv2d(width, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


if __name__ == "__main__":
    results = compare(Comparison(recipe=Recipe(backbone=build)))
    # The file holds weights and no code, so loading it takes the same function.
    model = load_model(results.folder / results.rows["model"][0], backbone=build)
    print(model.bounds)
