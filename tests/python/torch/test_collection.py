"""`EmbeddingBagCollection`, against an `nn.EmbeddingBag` for each table."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from tests.python.torch.support import assert_same_step, random, twins, weighted_sum
from torch import Tensor, tensor

import stepwell as sw
import stepwell.torch as swt

FEATURES = {"clicked": "items", "user": "user.id", "bought": "items", "tags": "type"}
BAGS = {
    "clicked": (tensor([1, 2, 2, 7]), tensor([0, 3, 3])),
    "user": (tensor([4, 4, 0]), tensor([0, 1, 2])),
    "bought": (tensor([2, 9]), tensor([0, 0, 1])),
    "tags": (tensor([0, 3, 5, 0, 0, 1]), tensor([0, 2, 4])),
}


@dataclass
class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor that describe its data."""

    names: list[str]
    all_values: Tensor
    all_lengths: Tensor
    weights: Tensor | None = None

    def keys(self):
        return self.names

    def values(self):
        return self.all_values

    def lengths(self):
        return self.all_lengths

    def weights_or_none(self):
        return self.weights


def jagged(bags, weights=None):
    lengths = [starts.diff(append=tensor([len(keys)])) for keys, starts in bags.values()]
    values = torch.cat([keys for keys, _ in bags.values()])
    return Jagged(list(bags), values, torch.cat(lengths).int(), weights)


def make(tags_mode="mean"):
    pairs = {
        "items": twins("EmbeddingBag", dim=8, mode="sum"),
        "user.id": twins("EmbeddingBag", dim=3, mode="sum"),
        "type": twins("EmbeddingBag", dim=1, mode=tags_mode, padding_idx=0),
    }
    return swt.EmbeddingBagCollection({n: pair[0] for n, pair in pairs.items()}, FEATURES), pairs


def assert_matches(outputs, pairs, bags, loss=weighted_sum, used=FEATURES):
    expected = {feature: pairs[name][1](*bags[feature]) for feature, name in FEATURES.items()}
    assert list(outputs) == list(FEATURES)
    torch.testing.assert_close(outputs, expected)
    for results in outputs, expected:
        sum(loss(results[feature]) for feature in used).backward()
    for pair in pairs.values():
        assert_same_step(*pair)


def test_shared_tables_of_mixed_dims_and_modes_match_pytorch():
    collection, pairs = make()
    assert_matches(collection(BAGS), pairs, BAGS)
    assert collection["items"].table.clock == 1


def test_a_feature_may_be_one_key_or_one_row_for_each_sample():
    collection, pairs = make()
    given = {"user": BAGS["user"][0], "tags": BAGS["tags"][0].reshape(3, 2), "label": "ignored"}
    assert_matches(collection({**BAGS, **given}), pairs, BAGS)


def test_a_keyed_jagged_tensor_may_have_other_features_and_another_order():
    collection, pairs = make()
    given = {"other": BAGS["tags"], **dict(reversed(BAGS.items()))}
    assert_matches(collection(jagged(given)), pairs, BAGS)


def test_a_feature_may_be_a_jagged_tensor():
    collection, pairs = make()
    keys, starts = BAGS["clicked"]
    offsets = torch.cat([starts, tensor([len(keys)])])
    one = SimpleNamespace(values=keys.clone, offsets=offsets.clone, weights_or_none=lambda: None)
    assert_matches(collection({**BAGS, "clicked": one}), pairs, BAGS)


@pytest.mark.parametrize("learned", [False, True])
def test_a_keyed_jagged_tensors_weights_apply(learned):
    collection, pairs = make("sum")
    ours, theirs = (random(15).requires_grad_(learned) for _ in range(2))
    pieces = theirs.split([len(keys) for keys, _ in BAGS.values()])
    bags = {name: (*BAGS[name], piece) for name, piece in zip(BAGS, pieces, strict=True)}
    assert_matches(collection(jagged(BAGS, ours)), pairs, bags)
    torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("learned", [False, True])
def test_one_feature_of_a_shared_table_may_have_weights(learned):
    collection, pairs = make()
    bags = {**BAGS, "bought": (*BAGS["bought"], random(2).requires_grad_(learned))}
    assert_matches(collection(bags), pairs, bags)


def test_results_may_be_changed_in_place():
    collection, pairs = make()
    assert_matches(collection(BAGS), pairs, BAGS, loss=lambda r: weighted_sum(r.mul_(2).relu_()))


def test_a_table_whose_results_are_unused_makes_no_update():
    collection, pairs = make()
    assert_matches(collection(BAGS), pairs, BAGS, used=["bought"])
    assert [pair[0].table.clock for pair in pairs.values()] == [1, 0, 0]


def test_one_table_may_be_frozen_or_all():
    collection, pairs = make()
    for module in pairs["user.id"]:
        module.requires_grad_(False)
    outputs = collection(BAGS)
    assert [output.requires_grad for output in outputs.values()] == [True, False, True, True]
    assert_matches(outputs, pairs, BAGS)
    assert not any(o.requires_grad for o in collection.requires_grad_(False)(BAGS).values())


def test_zero_grad_reaches_every_table():
    collection, pairs = make()
    torch.cat(list(collection(BAGS).values()), 1).sum().backward()
    collection.zero_grad()
    swt.SparseOptimizer(collection).step()
    assert [pair[0].table.clock for pair in pairs.values()] == [0, 0, 0]


def test_a_batch_of_no_samples_gives_no_rows():
    collection, _ = make()
    none = torch.zeros(0, dtype=torch.int64)
    for given in dict.fromkeys(FEATURES, none), Jagged(list(FEATURES), none, none):
        assert [o.shape for o in collection(given).values()] == [(0, 8), (0, 3), (0, 8), (0, 1)]


def test_tables_are_made_from_dims_and_options_each_with_its_own_seed():
    own = {"embedding_dim": 2, "mode": "mean", "optimizer": sw.Adam()}
    collection = swt.EmbeddingBagCollection({"a": 4, "b": own}, optimizer=sw.SGD(), seed=5).eval()
    made = [
        (m.embedding_dim, m.mode, m.table.optimizer, m.table.seed)
        for m in collection.tables.values()
    ]
    assert made == [(4, "sum", sw.SGD(), 5), (2, "mean", sw.Adam(), 6)]
    assert list(collection({"b": tensor([1]), "a": tensor([1])})) == ["a", "b"]
    assert len(collection["a"].table) == 0


def test_a_collection_runs_inside_a_compiled_function():
    collection, pairs = make()
    doubled = torch.compile(
        lambda given: {name: 2 * rows for name, rows in collection(given).items()},
        backend="aot_eager",
    )
    assert_matches({n: rows / 2 for n, rows in doubled(jagged(BAGS)).items()}, pairs, BAGS)


def test_tables_of_any_name_are_saved_and_loaded(tmp_path):
    collection, _ = make()
    swt.save(tmp_path, collection)
    fresh, pairs = make()
    for ours, _ in pairs.values():
        ours.table.clear()
    swt.load(tmp_path, fresh)
    torch.testing.assert_close(fresh(BAGS), collection(BAGS), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tensor([1]), "pass a dict of features or a KeyedJaggedTensor"),
        ({"user": tensor([1])}, r"lacks the features \['clicked', 'bought', 'tags'\]"),
        ({**BAGS, "tags": [1, 2]}, "'tags' must be a tensor"),
        ({**BAGS, "tags": tensor([0.5])}, "'tags': input must be integers"),
        ({**BAGS, "tags": (tensor([1]), tensor([0, 2]))}, "'tags': offsets must"),
        (Jagged(list(FEATURES), tensor([1]), tensor([1, 1, 0, 0])), "lengths do not match"),
        (Jagged(list(FEATURES), tensor([1]), tensor([2, -1, 0, 0])), "lengths do not match"),
        (jagged(BAGS, random(3)), "a weight for each"),
    ],
)
def test_bad_input_names_its_cause_and_inserts_nothing(given, message):
    tables = dict.fromkeys(FEATURES.values(), 2)
    collection = swt.EmbeddingBagCollection(tables, FEATURES, optimizer=sw.SGD())
    with pytest.raises((TypeError, ValueError), match=message):
        collection(given)
    assert [len(module.table) for module in collection.tables.values()] == [0, 0, 0]


def test_a_feature_of_an_unknown_table_is_refused():
    with pytest.raises(ValueError, match=r"'x' has the table 'b'; use one of \['a'\]"):
        swt.EmbeddingBagCollection({"a": 4}, {"x": "b"})


def test_a_collection_iterates_over_its_tables_names():
    many = swt.EmbeddingBagCollection({"users": 4, "items": 8}, {"clicked": "items"})
    assert list(many) == ["users", "items"]
    assert "clicked" not in many
