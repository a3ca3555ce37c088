"""Contract tests of every structure against enumeration.

To test a new structure, add a strategy that draws it with one dict per instance. The dict maps each
outcome, a tuple of integers, to the list of the score indices of its parts.
"""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from maxent.arrays import take_ragged
from maxent.runtime.jit import compute_exp_nonpositive, compute_log1p_unit
from maxent.structures.base import MarginalMixture
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical, RaggedCategorical
from maxent.structures.chain.structure import Chain
from maxent.structures.graph.elimination import Topology
from maxent.structures.graph.structure import GraphMRF
from maxent.structures.pairwise_mrf import PairwiseMRF
from maxent.structures.path_differences import sample_covariance_root
from maxent.testing import check_structure


def enumerate_options(sizes):
    starts = np.cumsum([0, *sizes]).tolist()
    pairs = zip(starts, sizes, strict=False)
    return [{(k,): [start + k] for k in range(size)} for start, size in pairs]


def enumerate_chains(lengths, K, has_edge_scores, forbidden=()):
    """Return a chain with K labels, and its outcomes without the `forbidden` transitions.

    Label K denotes a sequence boundary. The path of all zeros is always allowed.
    """
    starts = np.cumsum([0, *lengths])
    transition_offset = starts[-1] * K
    edge_offset = transition_offset + (K + 1) ** 2
    forbidden = {(i % (K + 1), j % (K + 1)) for i, j in forbidden} - {(K, 0), (0, 0), (0, K)}
    transition_mask = np.zeros((K + 1, K + 1))
    for transition in forbidden:
        transition_mask[transition] = -np.inf
    outcomes = [{} for _ in lengths]
    for instance, first_node, length in zip(outcomes, starts, lengths, strict=False):
        for path in itertools.product(range(K), repeat=length):
            transitions = list(itertools.pairwise([K, *path, K])) if path else []
            if not forbidden.intersection(transitions):
                instance[path] = [(first_node + t) * K + label for t, label in enumerate(path)]
                instance[path] += [transition_offset + i * (K + 1) + j for i, j in transitions]
                for t in range(1, length if has_edge_scores else 0):
                    instance[path].append(
                        edge_offset + ((first_node + t) * K + path[t - 1]) * K + path[t]
                    )
    return Chain(starts, transition_mask, has_edge_scores), outcomes


def build_chain_strategy(label_counts, max_length, has_edge_scores):
    lengths = st.lists(st.integers(0, max_length), min_size=1, max_size=4)
    transitions = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)
    return st.builds(enumerate_chains, lengths, label_counts, st.just(has_edge_scores), transitions)


def enumerate_graphs(shapes, K, has_edge_scores, symmetric):
    """Return graphs and their outcomes, given each graph's node count and edges in `shapes`.

    A graph may have cycles, parallel edges and several components.
    """
    edge_lists = [[(a % n, b % n) for a, b in edges if n and a % n != b % n] for n, edges in shapes]
    starts, edge_starts = (
        np.cumsum([0, *counts]) for counts in ([n for n, _ in shapes], map(len, edge_lists))
    )
    transition_offset = starts[-1] * K
    outcomes = [{} for _ in shapes]
    for instance, (n, _), edges, first_node, first_edge in zip(
        outcomes, shapes, edge_lists, starts, edge_starts, strict=False
    ):
        for path in itertools.product(range(K), repeat=n):
            instance[path] = [(first_node + t) * K + label for t, label in enumerate(path)]
            for e, (a, b) in enumerate(edges, first_edge):
                i, j = sorted([path[a], path[b]]) if symmetric else (path[a], path[b])
                instance[path] += [transition_offset + i * (K + 1) + j] + [
                    transition_offset + (K + 1) ** 2 + (e * K + i) * K + j
                ] * has_edge_scores
    endpoints = np.array(list(itertools.chain(*edge_lists)), int).reshape(-1, 2)
    return GraphMRF(
        Topology.from_edges(starts, edge_starts, endpoints, K, True), K, has_edge_scores, symmetric
    ), outcomes


def build_graph_strategy(max_edges, has_edge_scores):
    edges = st.lists(st.tuples(st.integers(0, 59), st.integers(0, 59)), max_size=max_edges)
    shapes = st.lists(st.tuples(st.integers(0, 5), edges), min_size=1, max_size=3)
    return st.builds(enumerate_graphs, shapes, st.integers(1, 3), has_edge_scores, st.booleans())


CHOICES = {
    "binary": st.integers(1, 20).map(
        lambda n: (Bernoulli(n), [{(0,): [], (1,): [i]} for i in range(n)])
    ),
    "labels": st.tuples(st.integers(1, 6), st.integers(1, 40)).map(
        lambda shape: (Categorical(*shape), enumerate_options([shape[1]] * shape[0]))
    ),
    "candidates": st.lists(st.integers(1, 20), min_size=1, max_size=6).map(
        lambda sizes: (RaggedCategorical(np.array(sizes)), enumerate_options(sizes))
    ),
}
MRFS = {
    "chain": build_chain_strategy(st.integers(1, 4), 4, False),
    "chain of many labels": build_chain_strategy(st.sampled_from([22, 33]), 2, False),
    "chain with edge scores": build_chain_strategy(st.integers(1, 4), 4, True),
    "sparse graph": build_graph_strategy(4, st.just(False)),
    "graph": build_graph_strategy(14, st.booleans()),
}
STRUCTURES = CHOICES | MRFS
parametrize_structures = pytest.mark.parametrize("kind", STRUCTURES)
parametrize_choices = pytest.mark.parametrize("kind", CHOICES)
parametrize_mrfs = pytest.mark.parametrize("kind", MRFS)


class StructureCase:
    def __init__(self, data, kind):
        self.structure, self.outcomes = data.draw(STRUCTURES[kind])
        self.rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
        n = self.structure.n_scores
        self.scores = self.rng.normal(size=n) * data.draw(st.sampled_from([0, 1, 30, 5000]))
        self.observed = [
            list(instance)[self.rng.integers(len(instance))] for instance in self.outcomes
        ]
        self.flat_observed = np.array(list(itertools.chain(*self.observed)), "i4")
        self.weights = self.rng.integers(0, 4, len(self.outcomes)) * 0.75
        if data.draw(st.booleans()):
            forbidden = self.rng.random(n) < 0.3
            for instance, y in zip(self.outcomes, self.observed, strict=True):
                forbidden[instance[y]] = False
            self.scores[forbidden] = -np.inf

    def enumerate_outcomes(self, scores=None):
        """Yield each instance's log Z, log-probabilities, and outcomes as rows of counts."""
        scores = self.scores if scores is None else scores
        for instance in self.outcomes:
            outcome_scores = np.array([math.fsum(scores[parts]) for parts in instance.values()])
            shifted = outcome_scores - outcome_scores.max()
            log_sum = math.log(math.fsum(np.exp(shifted)))
            rows = [
                np.bincount(np.array(parts, int), None, len(scores)) for parts in instance.values()
            ]
            yield outcome_scores.max() + log_sum, shifted - log_sum, np.array(rows, float)

    def compute_marginals(self, weights, scores=None):
        pairs = zip(weights, self.enumerate_outcomes(scores), strict=True)
        return sum(weight * np.exp(log_p) @ rows for weight, (_, log_p, rows) in pairs)

    def compute_log_probabilities(self):
        """Return one dict per instance that maps each outcome to its log-probability."""
        pairs = zip(self.outcomes, self.enumerate_outcomes(), strict=True)
        return [dict(zip(instance, log_p, strict=True)) for instance, (_, log_p, _) in pairs]

    def split_by_instance(self, flat):
        split_indices = np.cumsum([len(y) for y in self.observed])[:-1]
        return [tuple(labels.tolist()) for labels in np.split(flat, split_indices)]

    def compute_covariance(self, other_scores=None, mixture_weight=0):
        expected = 0
        for weight, (_, log_p, rows), (_, log_q, _) in zip(
            self.weights,
            self.enumerate_outcomes(),
            self.enumerate_outcomes(other_scores),
            strict=True,
        ):
            p = (1 - mixture_weight) * np.exp(log_p) + mixture_weight * np.exp(log_q)
            expected = expected + weight * (rows - p @ rows).T * p @ (rows - p @ rows)
        return expected

    def take_instances(self, rows):
        """Return the structure of the instances in `rows`, and the indices of all its scores."""
        subset, leading = self.structure.take(rows)
        indices = np.arange(len(self.scores))
        if not isinstance(subset, PairwiseMRF):
            return subset, indices[leading]
        _, table, edges = self.structure.split_scores(indices)
        edge_indices = (
            take_ragged(self.structure.edge_starts, rows)[1] if subset.has_edge_scores else []
        )
        return subset, np.concatenate([indices[leading], table, edges[edge_indices]], None)


def assert_close(actual, expected, tolerance=1e-11):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@parametrize_structures
@given(data=st.data())
def test_inference(kind, data):
    case = StructureCase(data, kind)
    original_scores = case.scores.copy()
    log_z, marginals = case.structure.infer(case.scores)
    assert_close(log_z, [z for z, _, _ in case.enumerate_outcomes()])
    assert_close(marginals, case.compute_marginals(np.ones(len(log_z))))
    assert_close(
        case.structure.infer(case.scores, case.weights)[1], case.compute_marginals(case.weights)
    )
    assert not marginals[case.scores == -np.inf].any()
    log_ps = case.compute_log_probabilities()
    entropies = [
        -sum(math.exp(v) * v for v in instance.values() if v > -np.inf) for instance in log_ps
    ]
    assert_close(case.structure.entropy(case.scores), entropies)
    best = case.split_by_instance(case.structure.argmax(case.scores))
    assert_close(
        [instance[y] for instance, y in zip(log_ps, best, strict=True)],
        [max(p.values()) for p in log_ps],
    )
    assert np.array_equal(case.scores, original_scores)


@parametrize_structures
@given(data=st.data())
def test_check_structure_passes(kind, data):
    case = StructureCase(data, kind)
    check_structure(case.structure, [rows for _, _, rows in case.enumerate_outcomes()])


@parametrize_choices
@given(data=st.data())
def test_probabilities_of_choices(kind, data):
    case = StructureCase(data, kind)
    log_ps = [log_p for _, log_p, _ in case.enumerate_outcomes()]
    assert_close(case.structure.log_probabilities(case.scores), np.concatenate(log_ps))
    assert_close(case.structure.probabilities(case.scores), np.exp(np.concatenate(log_ps)))
    assert case.structure.argmax(case.scores).tolist() == [log_p.argmax() for log_p in log_ps]


@parametrize_mrfs
@given(data=st.data())
def test_token_marginals(kind, data):
    case, expected = StructureCase(data, kind), []
    for instance, y in zip(case.compute_log_probabilities(), case.observed, strict=True):
        for t, label in itertools.product(range(len(y)), range(case.structure.n_labels)):
            terms = [log_p for path, log_p in instance.items() if path[t] == label]
            expected.append(np.logaddexp.reduce([-np.inf, *terms]))
    assert_close(case.structure.log_probabilities(case.scores).ravel(), expected)
    assert_close(case.structure.probabilities(case.scores).ravel(), np.exp(expected))


@parametrize_mrfs
@given(data=st.data(), k=st.sampled_from([1, 2, 7, 300]))
def test_top_k_paths(kind, data, k):
    case = StructureCase(data, kind)
    decoded = case.structure.decode_top_k(case.scores, k)
    for instance, (top_paths, log_ps) in zip(
        case.compute_log_probabilities(), decoded, strict=True
    ):
        assert_close(
            log_ps, sorted((v for v in instance.values() if v > -np.inf), reverse=True)[:k]
        )
        assert_close(log_ps, [instance[tuple(path)] for path in top_paths.tolist()])
        assert len(set(map(tuple, top_paths.tolist()))) == len(top_paths)


@parametrize_structures
@given(data=st.data())
def test_loss(kind, data):
    case = StructureCase(data, kind)
    value, gradient = case.structure.loss(case.scores, case.flat_observed, case.weights)
    outcome_indices = [
        list(instance).index(y) for instance, y in zip(case.outcomes, case.observed, strict=True)
    ]
    triples = list(zip(case.weights, outcome_indices, case.enumerate_outcomes(), strict=True))
    observed = sum(weight * rows[y] for weight, y, (_, _, rows) in triples)
    assert_close(value, -sum(weight * log_p[y] for weight, y, (_, log_p, _) in triples))
    assert_close(gradient, case.compute_marginals(case.weights) - observed)
    assert_close(case.structure.indicators(case.flat_observed, case.weights), observed)


def test_single_label_graph_has_zero_loss_with_large_scores():
    structure, _ = enumerate_graphs([(4, []), (3, [(0, 1), (0, 1)])], 1, True, False)
    for seed in range(20):
        scores = np.random.default_rng(seed).normal(size=structure.n_scores) * 5000
        assert structure.loss(scores, np.zeros(7, "i4"), np.array([2.25, 0.75]))[0] == 0


@parametrize_choices
@pytest.mark.parametrize(("precision", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-5)])
@given(data=st.data(), mixture_weight=st.sampled_from([0, 0.3]))
def test_covariance(kind, precision, tolerance, data, mixture_weight):
    case = StructureCase(data, kind)
    other_scores = case.rng.normal(size=len(case.scores))
    expected = case.compute_covariance(other_scores, mixture_weight)
    mixture = MarginalMixture(other_scores, mixture_weight) if mixture_weight else None
    covariance = case.structure.covariance(case.scores, case.weights, precision, mixture)
    assert_close(
        covariance.multiply(other_scores.astype(precision)), expected @ other_scores, tolerance
    )
    assert_close(covariance.compute_diagonal(), np.diag(expected), tolerance)
    root = covariance.multiply_root(np.eye(len(other_scores)))
    assert_close(root.T @ root, expected, tolerance)


@parametrize_mrfs
@given(data=st.data())
def test_hessian_products_of_mrfs(kind, data):
    case = StructureCase(data, kind)
    direction = case.rng.normal(size=len(case.scores))
    expected = case.compute_covariance() @ direction
    assert_close(
        case.structure.derivative(case.scores, direction, case.weights, exact=True), expected
    )
    assert_close(case.structure.derivative(case.scores, direction, case.weights), expected, 1e-8)


@pytest.mark.parametrize("kind", ["chain", "chain with edge scores"])
@given(data=st.data())
def test_covariance_of_chains(kind, data):
    case, n_pairs = StructureCase(data, kind), 1500
    expected = case.compute_covariance()
    covariance = case.structure.covariance(case.scores, case.weights, np.float64)
    node_score_count = len(case.structure.spread(case.weights))
    assert_close(
        covariance.compute_diagonal()[:node_score_count], np.diag(expected)[:node_score_count]
    )
    root = sample_covariance_root(
        case.structure, case.scores, case.weights, n_pairs, np.random.RandomState(0)
    )
    noise_scale = np.sqrt(np.diag(expected)) + 0.3
    assert np.all(
        abs((root.T @ root).toarray() - expected)
        < 8 * np.outer(noise_scale, noise_scale) / n_pairs**0.5
    )


@parametrize_structures
@given(data=st.data())
def test_take_selects_instances(kind, data):
    case = StructureCase(data, kind)
    n = case.structure.n_instances
    for rows in (slice(n // 2, n), case.rng.integers(n, size=5)):
        subset, indices = case.take_instances(rows)
        log_z, marginals = case.structure.infer(
            case.scores, np.bincount(np.arange(n)[rows], None, n) * 1.0
        )
        subset_log_z, subset_marginals = subset.infer(case.scores[indices])
        assert_close(subset_log_z, log_z[rows])
        assert_close(np.bincount(indices, subset_marginals, len(marginals)), marginals)


@parametrize_structures
@given(data=st.data())
def test_samples_follow_the_distribution(kind, data):
    case, n_draws = StructureCase(data, kind), 4000
    copies, indices = case.take_instances(np.tile(np.arange(len(case.outcomes)), n_draws))
    draws = copies.sample(case.scores[indices], np.random.RandomState(0)).reshape(n_draws, -1)
    split_indices = np.cumsum([len(y) for y in case.observed])[:-1]
    for instance_draws, log_ps in zip(
        np.split(draws, split_indices, axis=1), case.compute_log_probabilities(), strict=True
    ):
        counts = Counter(map(tuple, instance_draws.tolist()))
        frequencies = [counts[y] / n_draws for y in log_ps]
        assert_allclose(
            frequencies, np.exp(list(log_ps.values())), atol=5 * 0.5 / math.sqrt(n_draws)
        )
        assert all(log_ps[y] > -np.inf for y in counts)


@pytest.mark.parametrize("scale", [1, 3000])
def test_long_chain_keeps_precision(scale):
    """With equal transition scores, the tokens are independent categorical variables."""
    n, rng = 100_000, np.random.default_rng(0)
    chain, tokens = Chain(np.array([0, n]), np.zeros((4, 4))), Categorical(n, 3)
    nodes = rng.normal(size=3 * n) * scale
    scores, best = np.append(nodes, np.full(16, 2.0 * scale)), tokens.argmax(nodes).astype("i4")
    assert np.array_equal(chain.argmax(scores), best)
    assert_close(chain.probabilities(scores).ravel(), tokens.probabilities(nodes))
    assert_close(chain.log_probabilities(scores).ravel(), tokens.log_probabilities(nodes))
    assert_close(
        chain.loss(scores, best, np.ones(1))[0], tokens.loss(nodes, best, np.ones(n))[0], 1e-10
    )
    assert_close(chain.entropy(scores), [tokens.entropy(nodes).sum()], 1e-10)


@pytest.mark.parametrize(
    ("structure", "scores"), [(Bernoulli(1), [60.0]), (Categorical(1, 2), [5.0, 65])]
)
def test_outcome_with_probability_near_one_keeps_precision(structure, scores):
    scores, weights = np.array(scores), np.ones(1)
    value, gradient = structure.loss(scores, np.ones(1, "i4"), weights)
    product = structure.covariance(scores, weights, np.float64).multiply(np.eye(len(scores))[-1])
    assert_allclose([value, -gradient[-1], product[-1]], math.exp(-60), rtol=1e-13)


def test_elementary_functions_match_numpy():
    points = -np.geomspace(1e-20, 708, 5000)
    assert_allclose([compute_exp_nonpositive(x) for x in points], np.exp(points), rtol=5e-16)
    assert [compute_exp_nonpositive(x) for x in (0.0, -709.0, -1e300, -np.inf)] == [1, 0, 0, 0]
    points = np.append(np.geomspace(1e-300, 1, 3000), np.linspace(0, 1, 3000))
    assert_allclose([compute_log1p_unit(x) for x in points], np.log1p(points), rtol=1e-15)
