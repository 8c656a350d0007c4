import torch

from lagrange_consistency.provenance import object_digest

SCRIPT = """
SCALE = {scale}
def helper(x): return x {operator} SCALE
class Mine:
    trials = {trials}
    def value(self, x): return helper(x)
"""


def digest(scale=2, operator="*", trials=3):
    names = {"__name__": "__main__"}
    exec(SCRIPT.format(scale=scale, operator=operator, trials=trials), names)
    return object_digest(names["Mine"](), ignoring=("trials",))


def test_a_digest_follows_a_users_code_into_its_helpers_and_constants():
    assert digest() == digest() == digest(trials=9)
    assert len({digest(), digest(scale=3), digest(operator="+")}) == 3


def test_a_digest_follows_closures_and_weights():
    def scaled(by):
        return lambda x: by * x

    assert object_digest(scaled(1)) == object_digest(scaled(1)) != object_digest(scaled(2))
    layer = torch.nn.Linear(2, 2)
    before = object_digest(layer)
    assert object_digest(layer) == before
    layer.weight.data += 1
    assert object_digest(layer) != before
