"""Tests of the special cases, approximate inference and input validation of `GraphCRF`."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference_propagation import beliefs, grid
from scipy.special import expit, logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from maxent import (
    CRF,
    SGD,
    CrossValidated,
    Graph,
    GraphCRF,
    MaxEnt,
    SeparationError,
    per_label,
    per_transition,
)


def simulate_graphs(seed, graph_count=12, trees=False, edge_features=True):
    rng, X, y = np.random.default_rng(seed), [], []
    for node_count in rng.integers(2, 7, graph_count):
        labels = rng.integers(0, 3, node_count)
        nodes = [{"w": f"w{(k + (rng.random() < 0.3)) % 3}", "v": rng.normal(k)} for k in labels]
        edges = [(t, rng.integers(t))[:: rng.choice([1, -1])] for t in range(1, node_count)]
        edges += [] if trees else [tuple(rng.permutation(node_count)[:2]) for _ in range(3)]
        features = [{"e": rng.normal()} for _ in edges] if edge_features else None
        X.append(Graph(nodes, edges, features))
        y.append(["abc"[k] for k in labels])
    return X, y


def compute_score(model, graph, labels):
    """Return the score of `labels`, looking up each weight by name."""
    weights, total = model.weights_, 0.0
    for node, label in zip(graph.nodes, labels, strict=True):
        total += weights.get((f"w={node['w']}", label), 0) + node["v"] * weights.get(
            ("v", label), 0
        )
    for e, (a, b) in enumerate(graph.edges):
        total += weights["transition", labels[a], labels[b]]
        total += (
            graph.edge_features[e]["e"] * weights.get(("e", labels[a], labels[b]), 0)
            if graph.edge_features
            else 0
        )
    return total


def compute_pseudo_log_likelihood(model, graph, labels):
    total = 0.0
    for t, observed in enumerate(labels):
        neighbor_labels = [labels[a + b - t] for a, b in graph.edges if t in (a, b)]
        if observed is not None and None not in neighbor_labels:
            filled = [label or "a" for label in labels]
            label_scores = {
                k: compute_score(model, graph, [*filled[:t], k, *filled[t + 1 :]]) for k in "abc"
            }
            total += label_scores[observed] - logsumexp(list(label_scores.values()))
    return total


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("trees", [False, True])
def test_fit_and_predictions_match_enumeration(symmetric, trees):
    X, y = simulate_graphs(0, trees=trees, edge_features=not trees)
    y[0][0], y[1][1] = None, {"a", "b"}
    model, total = GraphCRF(symmetric=symmetric, tol=1e-10).fit(X, y), 0.0
    assert (
        model.report_.exact
        and np.array_equal(model.transitions_, model.transitions_.T) == symmetric
    )
    predictions = (
        model.predict(X, known=y),
        model.predict_proba(X),
        model.predict_top(X, 4),
        model.entropy(X),
    )
    for graph, labels, best, marginals, top, entropy in zip(X, y, *predictions, strict=True):
        paths = list(itertools.product("abc", repeat=len(labels)))
        scores = np.array([compute_score(model, graph, path) for path in paths])
        p = np.exp(scores - logsumexp(scores))
        consistent = np.array(
            [
                all(k in (allowed or "abc") for k, allowed in zip(path, labels, strict=True))
                for path in paths
            ]
        )
        total += np.log(p @ consistent)
        assert tuple(best) == paths[np.argmax(p * consistent)]
        assert_allclose(
            marginals, np.tensordot(p, np.array(paths)[..., None] == list("abc"), 1), atol=1e-12
        )
        assert_allclose([probability for _, probability in top], np.sort(p)[::-1][:4])
        assert entropy == pytest.approx(-p @ np.log(p))
    weights = np.asarray(model.weights_)
    assert (
        model.log_likelihood(X, y)
        == pytest.approx(total)
        == weights @ weights / 2 - model.objective_
    )
    assert abs(model.objective(X, y)(weights)[1]).max() < 1e-4
    assert model.explain(X[2], y[2])["share"].sum() == pytest.approx(
        compute_score(model, X[2], y[2])
    )
    for restored in (
        pickle.loads(pickle.dumps(model)),
        GraphCRF.from_weights(model.weights_, symmetric=symmetric),
    ):
        assert_allclose(restored.predict_proba(X)[3], predictions[1][3])


@pytest.mark.parametrize("pairs", ["seen", "all"])
def test_path_graph_matches_a_chain_crf(pairs):
    graphs, y = simulate_graphs(1)
    X = [graph.nodes for graph in graphs]

    def extract_edge_features(x, t):
        return {"e": x[t]["v"] - x[t - 1]["v"]}

    chain = CRF(
        [per_label(list.__getitem__), per_transition(extract_edge_features)],
        boundaries=False,
        constraints=None,
        pairs=pairs,
    )
    paths = [
        Graph(
            x,
            list(itertools.pairwise(range(len(x)))),
            [extract_edge_features(x, t) for t in range(1, len(x))],
        )
        for x in X
    ]
    assert GraphCRF(pairs=pairs).fit(paths, y).weights_ == pytest.approx(
        dict(chain.fit(X, y).weights_), abs=1e-5
    )


def test_graphs_without_edges_match_maxent():
    X, y = simulate_graphs(2)
    model = GraphCRF(pairs="all").fit([Graph(graph.nodes, []) for graph in X], y)
    expected = (
        MaxEnt()
        .fit([node for graph in X for node in graph.nodes], list(itertools.chain(*y)))
        .weights_
    )
    assert {name: model.weights_[name] for name in expected} == pytest.approx(
        dict(expected), abs=1e-5
    )
    assert not model.transitions_.any()


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 1, 10]))
def test_belief_propagation_is_exact_on_trees(seed, edge_features, weight_scale):
    X, y = simulate_graphs(seed, trees=True, edge_features=edge_features)
    names = GraphCRF(pairs="all").objective(X, y).names
    weights = dict(
        zip(names, np.random.default_rng(seed).normal(0, weight_scale, len(names)), strict=True)
    )
    exact, loopy = (
        GraphCRF.from_weights(weights, inference=method) for method in ("exact", "loopy")
    )
    known = [[labels[0]] + [None] * (len(labels) - 1) for labels in y]
    assert_allclose(
        *(np.vstack(model.predict_proba(X, known=known)) for model in (exact, loopy)), atol=1e-7
    )
    assert_allclose(
        *(np.asarray(model.model_expectation(X)) for model in (exact, loopy)), atol=1e-7
    )
    assert exact.predict(X) == loopy.predict(X)


def test_belief_propagation_on_a_grid_matches_the_reference_and_breaks_ties_consistently():
    rng, edges = np.random.default_rng(0), grid(30, 30)
    nodes, table = rng.normal(size=(900, 3)), rng.normal(0, 0.4, (3, 3))
    weights = {("transition", i, j): table[i, j] for i, j in np.ndindex(3, 3)}
    actual = GraphCRF.from_weights(weights).predict_proba([Graph([None] * 900, edges)], [nodes])[0]
    assert_allclose(actual, beliefs(nodes, edges, table), atol=1e-6)
    repulsive = GraphCRF.from_weights({("transition", 0, 1): 1}, symmetric=True)
    labels = np.array(repulsive.predict([Graph([None] * 900, edges)])[0])
    assert (labels[edges[:, 0]] != labels[edges[:, 1]]).all()


@pytest.mark.parametrize("label_count", [8, 19])
def test_simd_belief_propagation_is_exact_on_a_tree(label_count):
    rng, edges = np.random.default_rng(0), [(t // 3, t)[:: (-1) ** t] for t in range(1, 40)]
    weights = {
        ("transition", *index): weight
        for index, weight in np.ndenumerate(rng.normal(size=(label_count, label_count)))
    }
    exact, loopy = (
        GraphCRF.from_weights(weights, inference=method) for method in ("exact", "loopy")
    )
    arguments = [Graph([None] * 40, edges)], [rng.normal(size=(40, label_count))]
    assert_allclose(loopy.predict_proba(*arguments), exact.predict_proba(*arguments), atol=1e-7)
    assert loopy.predict(*arguments) == exact.predict(*arguments)


def test_strong_edges_do_not_propagate_the_first_labels_across_a_grid():
    rng, edges = np.random.default_rng(0), grid(110, 110)
    rows, columns = np.indices((110, 110)).reshape(2, -1)
    truth = (rows // 28 + columns // 28) % 2
    nodes = np.outer(truth - 0.5 + rng.normal(0, 0.7, len(truth)), [-0.9, 0.9])
    model = GraphCRF.from_weights({("transition", 0, 1): -2.7}, symmetric=True)
    X = [Graph([None] * len(truth), edges)]
    assert np.mean(model.predict(X, [nodes])[0] != truth) < 0.05
    assert np.mean(model.predict_proba(X, [nodes])[0].argmax(axis=1) != truth) < 0.05


def test_large_graph_with_low_treewidth_uses_exact_inference():
    for shape, exact in ((4000, 3), True), ((110, 110), False):
        edges = grid(*shape)
        y = np.random.default_rng(0).integers(2, size=edges.max() + 1)
        assert GraphCRF().fit([Graph([None] * len(y), edges)], [y]).report_.exact == exact


def test_unconverged_belief_propagation_warns():
    rng, edges = np.random.default_rng(0), list(itertools.combinations(range(60), 2))
    graph = Graph(rng.normal(0, 0.1, (60, 1)), edges, rng.normal(0, 0.5, (len(edges), 1)))
    model = GraphCRF.from_weights({("x0", 1): 1, ("x0", 0, 1): 1}, symmetric=True)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert_allclose(model.predict_proba([graph])[0].sum(axis=1), 1)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("has_unknown_label", [False, True])
def test_graph_above_the_table_size_limit_uses_the_pseudo_likelihood(symmetric, has_unknown_label):
    (X, y), rng = simulate_graphs(3, 4), np.random.default_rng(0)
    edges = [*itertools.combinations(range(12), 2), (0, 12), (13, 12)]
    nodes = [{"w": "w0", "v": value} for value in rng.normal(size=14)]
    X.insert(1, Graph(nodes, edges, [{"e": value} for value in rng.normal(size=len(edges))]))
    y.insert(1, [*rng.choice(list("abc"), 13).tolist(), None if has_unknown_label else "a"])
    model = GraphCRF(symmetric=symmetric, tol=1e-10).fit(X, y, sample_weight=[1, 2, 1, 1, 1])
    weights = np.asarray(model.weights_)
    expected = model.log_likelihood(
        X[:1] + X[2:], y[:1] + y[2:]
    ) + 2 * compute_pseudo_log_likelihood(model, X[1], y[1])
    assert model.objective_ == pytest.approx(weights @ weights / 2 - expected)
    assert model.report_.converged and not model.report_.exact
    objective, step = model.objective(X, y), 1e-6 * rng.normal(size=len(weights))
    central_difference = (objective(weights + step)[0] - objective(weights - step)[0]) / 2
    assert objective(weights)[1] @ step == pytest.approx(central_difference, rel=1e-5)
    for unsupported_call in (
        lambda: model.log_likelihood(X, y),
        lambda: model.predict_top(X, 2),
        lambda: model.entropy(X),
        lambda: model.sample(X),
        lambda: model.summary(X, y),
    ):
        with pytest.raises(ValueError, match="exact inference"):
            unsupported_call()
    with pytest.raises(ValueError, match=r"X\[1\] would need a table of over 100,000"):
        GraphCRF(inference="exact").fit(X, y)


@pytest.mark.parametrize("inference", ["exact", "loopy"])
def test_every_penalty_and_solver(inference):
    X, y = simulate_graphs(4)
    model = GraphCRF(inference=inference).fit(X, y)
    for solver in "lbfgs", "newton":
        assert clone(model).set_params(solver=solver).fit(X, y).objective_ == pytest.approx(
            model.objective_
        )
    assert clone(model).set_params(solver=SGD(batch_size=3), tol=0.02).fit(X, y).report_.converged
    assert CrossValidated(model, values=[1, 1e6], cv=3).fit(X, y).best_value_ == 1
    model.set_params(l1=1, l2=0.1, bounds=(-0.5, None), tol=1e-10, warm_start=True).fit(X, y)
    weights = np.asarray(model.weights_)
    gradient = model.objective(X, y)(weights)[1]
    assert abs(gradient[(weights != 0) & (weights > -0.5)]).max() < 1e-4
    assert abs(gradient[weights == 0]).max() <= 1 and gradient[weights == -0.5].min() > 0
    separable = [
        Graph([[label] for label in labels], graph.edges)
        for graph, labels in zip(X, y, strict=True)
    ]
    with pytest.raises(SeparationError):
        GraphCRF(inference=inference, l2=0).fit(separable, y)


@pytest.mark.parametrize("inference", ["exact", "loopy"])
def test_high_degree_node_includes_the_messages_of_all_neighbors(inference):
    model = GraphCRF.from_weights({("transition", 0, 1): -1}, symmetric=True, inference=inference)
    known = [[None] + [0] * 1000 + [1] * 1002]
    X = [Graph([None] * 2003, [(0, t) for t in range(1, 2003)])]
    assert_allclose(model.predict_proba(X, known=known)[0][0], expit([-2, 2]), atol=1e-5)
    assert model.predict(X, known=known)[0][0] == 1


def test_symmetric_from_weights_requires_equal_weights_in_both_orders():
    weights = {("transition", "b", "a"): 1, ("transition", "a", "a"): 2}
    model = GraphCRF.from_weights(weights | {("transition", "a", "b"): 1}, symmetric=True)
    assert_allclose(model.transitions_, [[2, 1], [1, 0]])
    with pytest.raises(ValueError, match=r"different values for .*'b', 'a'\) and .*'a', 'b'\)"):
        GraphCRF.from_weights(weights | {("transition", "a", "b"): 3}, symmetric=True)


def test_high_degree_node_with_large_scores_is_exact():
    star = Graph([{"v": 1}] * 3001, [(0, t) for t in range(1, 3001)])
    model = GraphCRF.from_weights({("v", "b"): 900, ("transition", "a", "b"): 1}, ["a", "b"])
    assert_allclose(model.predict_log_proba([star])[0][:2], [[0, -2100], [-901, 0]], atol=1e-9)
    assert_allclose(model.predict_proba([star])[0][:2], [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            Graph(list("xyz"), [(0, 1), (2, 2)]),
            r"X\[1\].edges\[1\] is \(2, 2\), which joins a node to itself",
        ),
        (Graph(list("xyz"), [(0, 3)]), r"X\[1\].edges\[0\] is \(0, 3\), but the graph has 3 nodes"),
        (Graph(list("xyz"), [(-1, 0)]), r"X\[1\].edges\[0\]"),
        (Graph(list("xyz"), [(0, 1.5)]), r"X\[1\].edges is .* integers"),
        (Graph(list("xyz"), [(0, 1), (2,)]), r"X\[1\].edges is"),
        (Graph(list("xyz"), [(0, 1)], ["p", "q"]), "1 edges, but 2 edge_features"),
        (Graph(list("xyz"), [(0, 1)], [{"e": np.nan}]), r"X\[1\].edge_features\[0\]"),
        (Graph(list("xy"), []), r"y\[1\] has 3 labels, but X\[1\] has 2"),
        (list("xyz"), "X is a list of Graph"),
    ],
)
def test_invalid_graphs_are_rejected(graph, message):
    with pytest.raises(ValueError, match=message):
        GraphCRF().fit([Graph(["x"], []), graph], [["a"], list("aba")])


@pytest.mark.parametrize("symmetric", [False, True])
def test_pseudo_likelihood_hessian_products_with_unequal_sample_weights(symmetric):
    rng, cycle = np.random.default_rng(0), [(0, 1), (1, 2), (2, 3), (3, 0)]
    X = [Graph(rng.normal(size=(4, 2)), cycle, rng.normal(size=(4, 1))) for _ in range(5)]
    y = rng.integers(3, size=(5, 4)).tolist()
    model = GraphCRF(inference="loopy", symmetric=symmetric)
    objective = model.objective(X, y, np.logspace(-3, 1, 5))
    weights, step = rng.normal(size=(2, len(objective.names)))
    forward, backward = (objective(weights + length * step)[1] for length in (1e-5, -1e-5))
    assert_allclose(objective.hessp(weights, step), (forward - backward) / 2e-5, atol=1e-6)
