import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

from examples.own_backbone import build
from lagrange_consistency import EDEMA, load_model
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rates import inconsistent
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.backbones import backbone_name
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.model_file import KEY, read_file
from lagrange_consistency.models.network import NetworkSpec
from lagrange_consistency.models.patients import PatientHashes
from lagrange_consistency.models.saved import Model

FORMAT_1 = Path(__file__).parents[1] / "stored/format-1/models/lagrangian-eps0.3-seed0.safetensors"
IMAGES, ROWS = np.random.default_rng(0).integers(256, size=(6, 32, 32, 1), dtype=np.uint8), np.arange(6)


class AlwaysSevere:
    name = "always-severe"

    def decode(self, class_logits, finding_logits, rules):
        class_logits[:, rules.classes.index("severe")] = 1e6
        return class_logits, finding_logits


def model_of(backbone="small", weights=None, **fields):
    torch.manual_seed(0)
    network = NetworkSpec(backbone, 32, 1, EDEMA).build(weights=weights)
    return Model(network, EDEMA, Preprocessing(32, 1), backbone_name(backbone), **fields)


def same_logits(one, other):
    return all(map(torch.equal, one.logits(IMAGES, ROWS), other.logits(IMAGES, ROWS)))


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        about = json.loads(file.metadata()[KEY])
    tensors = safetensors.torch.load(path.read_bytes())
    change(about, tensors)
    path.write_bytes(safetensors.torch.save(tensors, {KEY: json.dumps(about)}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(IMAGES[0, ..., 0]).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_a_model_comes_back_whole_and_leaves_the_generator_alone(path, picture):
    plain, labels = model_of(), (np.array([0, 0, 0, 0, 1, 2]), np.eye(6, 7, dtype=np.int8))
    calibration = Calibration.fit(EDEMA, plain.logits(IMAGES, ROWS), labels, labels)
    model = model_of(calibration=calibration, code="abc", seen=np.array([2**63 + 1], np.uint64))
    before = torch.get_rng_state()
    model.save(path)
    loaded = load_model(path, "cpu")
    assert torch.equal(torch.get_rng_state(), before) and same_logits(loaded, model)
    assert (loaded.calibration, loaded.code, loaded.seen.tolist()) == (calibration, "abc", [2**63 + 1])
    assert read_file(path)[0]["needs"] == []
    table, raw = loaded.predict(picture), plain.predict(picture)
    shown = table.filter(like="p_").columns
    assert table.drop(columns=shown).equals(raw.drop(columns=shown))
    assert table["p_finding:septal_lines"][0] == pytest.approx(1 / 6, abs=0.15)
    assert not np.allclose(table[shown], raw[shown], atol=0.05)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_categories_and_named_rules_are_saved_and_repaired(path, picture, bottleneck):
    findings = {"shape": {"categories": ["oval", "round"]}, "halo": None}
    rules = Rules.from_names(findings, {"a": {}, "b": {}}, rules={"odd": "shape == 'round' and halo"})
    network = NetworkSpec("small", 32, 1, rules, bottleneck).build()
    nn.init.constant_(network.heads.linear.bias, -5)
    Model(network, rules, Preprocessing(32, 1), "small").save(path)
    model = load_model(path, "cpu")
    assert model.rules == rules and model.predict(picture)["broken_rule"][0] == "odd"
    assert model.predict(picture, repair=True).loc[0, ["shape", "halo", "broken_rule"]].tolist() == [
        "round",
        1,
        "",
    ]


def test_patients_are_known_by_hashes_that_may_be_removed(path):
    model_of(seen_patients=PatientHashes.of(["patient-7", "12", "patient-7"])).save(path)
    content = path.read_bytes()
    model_of(seen_patients=PatientHashes.of([12, "patient-7"])).save(path)
    assert path.read_bytes() == content and b"patient-7" not in content
    assert load_model(path).has_seen_patients(["patient-7", "patient-8", 12]).tolist() == [True, False, True]
    assert not set(PatientHashes.of(["12"]).hashes) & set(load_model(path).seen_patients.hashes)
    rewrite(path, lambda about, tensors: [tensors.pop("seen_patients"), tensors.pop("seen")])
    assert load_model(path).has_seen_patients(["patient-7"]).tolist() == [False]


def test_a_users_backbone_must_be_given_again(path):
    (model := model_of(build)).save(path)
    assert read_file(path)[0]["needs"] == ["backbone"]
    assert all(same_logits(load_model(path, "cpu", backbone=each), model) for each in (build, build()))
    with pytest.raises(InputError, match=r"'own:build'.*load_model\(path, backbone="):
        load_model(path)
    same_shapes = nn.Sequential(*(nn.Tanh() if isinstance(layer, nn.ReLU) else layer for layer in build()))
    for other in (same_shapes, nn.Flatten()):
        with pytest.raises(InputError, match="another backbone"):
            load_model(path, backbone=other)


def test_tied_weights_and_lasting_dropout_are_saved(path):
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.again = nn.Linear(1024, 64)

        def forward(self, images):
            return nn.functional.dropout(self.first(images.flatten(1)))

    (model := model_of(Noisy)).save(path)
    loaded = load_model(path, "cpu", backbone=Noisy)
    assert torch.equal(loaded.network.backbone.module.again.bias, model.network.backbone.module.first.bias)


def test_a_saved_model_is_as_readable_as_any_other_file(path, picture):
    model_of().save(path)
    assert path.stat().st_mode == picture.stat().st_mode


def test_a_failed_write_keeps_the_old_model_and_names_the_cause(path):
    resource = pytest.importorskip("resource")
    model_of().save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            model_of().save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_a_users_method_decides_and_must_be_given_again(path, picture):
    model_of(method=AlwaysSevere()).save(path)
    assert read_file(path)[0]["needs"] == ["method"]
    table = load_model(path, "cpu", method=AlwaysSevere()).predict(picture)
    assert table["prediction"][0] == "severe"
    assert table.filter(like="p_").equals(model_of().predict(picture).filter(like="p_"))
    other = AlwaysSevere()
    other.name, other.decode = "other", lambda *arguments: arguments[0]
    for method in (None, other):
        with pytest.raises(InputError, match=r"'always-severe'.*load_model\(path, method="):
            load_model(path, method=method)
    with pytest.raises(InputError, match="`decode` of method 'other' must return"):
        model_of(method=other).predict(picture)


def test_decoding_repairs_every_view_or_changes_nothing():
    plain, repaired = model_of(), model_of(repaired=True)
    logits = torch.randn(50, 2, 4), torch.randn(50, 2, 7)
    assert all(map(torch.equal, plain.decode(*logits), logits))
    assert inconsistent(logits[0][:, 1], logits[1][:, 1], EDEMA).any()
    classes, findings = repaired.decode(*logits)
    assert not inconsistent(classes[:, 1], findings[:, 1], EDEMA).any()


@pytest.mark.parametrize("pretrained", [True, False])
def test_layers_that_depend_on_pretrained_weights_load_as_they_were_trained(tmp_path, pretrained):
    def eps(network):
        return {layer.eps for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)}

    safetensors.torch.save_file(timm.create_model("fbnetc_100").state_dict(), tmp_path / "w.safetensors")
    model = model_of("fbnetc_100", tmp_path / "w.safetensors" if pretrained else None)
    model.save(path := tmp_path / "models" / "model.safetensors")
    assert eps(load_model(path).network) == eps(model.network) == {1e-3}
    rewrite(path, lambda about, tensors: [about.update(format=1), tensors.pop("probe")])
    if not pretrained:
        settings = {"pretrained": False, "backbone_weights": None}
        (tmp_path / "study.json").write_text(json.dumps({"settings": settings}))
    assert eps(load_model(path).network) == {1e-3 if pretrained else 1e-5}


def test_format_1_is_uncalibrated_and_can_be_saved_as_format_2(path, picture):
    old = load_model(FORMAT_1, "cpu")
    assert old.calibration is None and not old.has_seen_patients(["1"]).any()
    old.save(path)
    assert read_file(path)[0]["format"] == 2
    assert load_model(path, "cpu").predict(picture).equals(old.predict(picture))


@pytest.mark.parametrize(
    "change",
    [
        lambda about, tensors: about.update(repaired=True),
        lambda about, tensors: about.pop("checksums"),
        lambda about, tensors: about.update(format=99),
        lambda about, tensors: tensors["heads.linear.bias"].add_(1e-3),
        lambda about, tensors: tensors.pop("mean"),
        lambda about, tensors: tensors.update(seen=torch.tensor([1])),
    ],
)
def test_an_altered_file_is_named(path, change):
    model_of().save(path)
    rewrite(path, change)
    with pytest.raises(InputError, match=r"^[^\n]*model\.safetensors (was damaged|has format 99)[^\n]*$"):
        load_model(path)


def test_a_truncated_file_is_named(path):
    model_of().save(path)
    content = path.read_bytes()
    for length in (0, 5, 300, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"model\.safetensors is not a saved model, or is cut short"):
            load_model(path)


@pytest.mark.parametrize("change", [lambda about, _: about.pop("rules"), lambda _, each: each.pop("std")])
def test_a_damaged_file_of_format_1_is_named(path, change):
    rewrite(shutil.copyfile(FORMAT_1, path), change)
    with pytest.raises(InputError, match=r"model\.safetensors was damaged"):
        load_model(path)
