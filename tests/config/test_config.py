import copy

import pytest
from helpers import LEARNERS, TYPES, assert_same, mixed_table, small
from sklearn.base import clone

from skembed import (
    EmbeddingLayer,
    LinearEmbeddings,
    MLPBackbone,
    PeriodicEmbeddings,
    TabEmbedPipeline,
    TemporalEmbeddings,
)

X, Y = mixed_table(60)


def embed(config, **params):
    return small(config=config, max_epochs=0).set_params(**params).fit_transform(X, Y)


def width_of(column, config, **params):
    names = (
        small(config=config, max_epochs=0).set_params(**params).fit(X, Y).get_feature_names_out()
    )
    return sum(name.startswith(f"{column}_emb") for name in names)


def test_objects_dicts_and_strings_agree():
    assert_same(embed("periodic"), embed(PeriodicEmbeddings()))
    assert_same(embed({}), embed("identity"))
    assert_same(
        embed(
            {
                "embedding_type": "linear",
                "d_embedding": 3,
                "temporal": {"index": "when", "order": 2},
            }
        ),
        embed(EmbeddingLayer(LinearEmbeddings(3), TemporalEmbeddings([2], order=2))),
    )


@pytest.mark.parametrize("name", TYPES)
def test_one_dict_spans_all_types(name):
    config = {"embedding_type": name, "d_embedding": 5, "bins": 4, "lite": None, "temporal": None}
    is_narrow = name in ("identity", "batchnorm", "layernorm")
    assert width_of("age", config) == (1 if is_narrow else 5)
    assert width_of("city", config) == (16 if is_narrow else 5)


@pytest.mark.parametrize(
    "config",
    [
        None,
        "linear",
        {"embedding_type": "linear"},
        LinearEmbeddings(),
        EmbeddingLayer(LinearEmbeddings()),
    ],
)
def test_nested_parameters_on_every_form(config):
    before = repr(copy.deepcopy(config))
    assert width_of("age", config, embedding_config__d_embedding=3) == 3
    assert repr(config) == before


def test_nested_temporal_and_backbone_parameters():
    assert width_of("when", "linear", embedding_config__temporal__d_embedding=3) == 3
    for backbone in ("mlp", MLPBackbone()):
        assert embed(None, output="row", backbone=backbone, backbone__d_hidden=7).shape == (60, 7)
    pipe = TabEmbedPipeline().set_params(embedding_config__bins=5, backbone__n_layers=1)
    params = clone(pipe).get_params()
    assert (params["embedding_config__bins"], params["backbone__n_layers"]) == (5, 1)
    with pytest.raises(ValueError, match="nearest is 'd_embedding'"):
        pipe.set_params(embedding_config__d_embeding=3)


def test_unknown_keys_warn():
    with pytest.warns(UserWarning, match="'d_embeding'; the nearest is 'd_embedding'"):
        assert width_of("age", {"embedding_type": "linear", "d_embeding": 3}) == 16


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"bins": 8}, "no 'embedding_type'"),
        ("fourier", "one of 'identity', 'linear'"),
        ({"embedding_type": "fourier"}, "one of 'identity', 'linear'"),
        ({"embedding_type": "linear", "activation": "gelu"}, "'activation'.*'softplus'"),
        ({"embedding_type": "piecewise", "bins": {"city": 3}}, "'city', which is not numerical"),
        ({"temporal": {"index": "then"}}, "names the column 'then'"),
        ({"temporal": "when"}, "must be a dict"),
        (EmbeddingLayer(TemporalEmbeddings(0)), "'num'"),
    ],
)
def test_bad_configs(config, message):
    with pytest.raises(ValueError, match=message):
        embed(config)


@pytest.mark.parametrize("learner", LEARNERS[1:])
def test_predictors_share_the_pipelines_defaults(learner):
    own, pipelines = learner().get_params(), TabEmbedPipeline().get_params()
    apart = {("output", "columns"), ("task", "auto"), ("loss", None)}
    assert pipelines.items() - own.items() - {("power", 1.5)} == apart


def test_a_subclass_of_a_config_may_set_parameters_but_not_a_forward_method():
    class Narrow(LinearEmbeddings):
        pass

    class Squared(LinearEmbeddings):
        def forward(self, x):
            return x**2

    assert_same(embed(Narrow(3)), embed(LinearEmbeddings(3)))
    with pytest.raises(TypeError, match=r"Squared has a forward method.*skembed\.nn"):
        embed(Squared())
