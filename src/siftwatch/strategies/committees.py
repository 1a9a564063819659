"""Ask where several classifiers disagree (Seung, Opper and Sompolinsky, 1992)."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, rel_entr

from siftwatch.strategies.strategy import Floats, Query, Strategy

INITIAL_SAMPLE = 100
MEMBERS = 5  # of a committee made by bagging or boosting


class Members(NamedTuple):
    probabilities: list[Floats]  # of each member: (rows, classes)
    say: Floats  # each member's share of the vote


@Strategy
def committee(query: Query) -> Floats:
    """The paper's rule: the difference between two classifiers, each of half the labels."""
    return difference(*halves(query))


@Strategy
def bagging_vote_entropy(query: Query) -> Floats:
    """The entropy of the votes of a committee made by bagging."""
    return vote_entropy(bagging(query))


@Strategy
def bagging_kl(query: Query) -> Floats:
    """The mean KL divergence from the consensus of a committee made by bagging."""
    return mean_kl(bagging(query))


@Strategy
def boosting_vote_entropy(query: Query) -> Floats:
    """The entropy of the weighted votes of a committee made by boosting."""
    return vote_entropy(boosting(query))


@Strategy
def boosting_kl(query: Query) -> Floats:
    """The weighted mean KL divergence from the consensus of a committee made by boosting."""
    return mean_kl(boosting(query))


def halves(query: Query) -> list[Floats]:
    """Two members: of the first and second half of the initial sample, and later labels in turn.

    The paper does not say who gets the later labels. Cutting the whole list in the middle would
    soon leave one member with disputed rows alone, and a poor judge of ordinary ones.
    """
    initial, later = np.split(np.arange(len(query.rows)), [INITIAL_SAMPLE])
    shares = enumerate(np.array_split(initial, 2))
    return [query.member(np.concatenate([half, later[turn::2]])) for turn, half in shares]


def bagging(query: Query) -> Members:
    """Each member learns from a bootstrap sample of the labels."""
    size = len(query.rows)
    members = [query.member(query.random.integers(size, size=size)) for _ in range(MEMBERS)]
    return Members(members, np.full(MEMBERS, 1 / MEMBERS))


def boosting(query: Query) -> Members:
    """AdaBoost by resampling, in its form for any number of classes (SAMME).

    Each member learns from a sample that favours the rows which those before it got wrong.
    """
    size, classes = len(query.rows), query.classes
    chances = np.full(size, 1 / size)
    members, say = [], np.zeros(MEMBERS)
    for turn in range(MEMBERS):
        members.append(query.member(query.random.choice(size, size, p=chances)))
        wrong = classes[members[-1][query.rows].argmax(axis=1)] != query.labels
        # Half a row of error either way keeps a faultless member from having the only say.
        error = (chances[wrong].sum() * size + 0.5) / (size + 1)
        say[turn] = max(np.log((1 - error) / error * (len(classes) - 1)), 0)
        chances *= np.exp(say[turn] * wrong)
        chances /= chances.sum()
    return Members(members, say / say.sum() if say.any() else np.full(MEMBERS, 1 / MEMBERS))


def difference(first: Floats, second: Floats) -> Floats:
    """Total variation distance. With two classes, the difference between the two outputs."""
    return np.abs(first - second).sum(axis=1) / 2


def vote_entropy(members: Members) -> Floats:
    votes = np.zeros_like(members.probabilities[0])
    for probabilities, say in zip(*members, strict=True):
        votes[np.arange(len(votes)), probabilities.argmax(axis=1)] += say
    return entr(votes).sum(axis=1)


def mean_kl(members: Members) -> Floats:
    heard = [(member, say) for member, say in zip(*members, strict=True) if say > 0]
    consensus = sum(say * member for member, say in heard)
    return np.sum([say * rel_entr(member, consensus).sum(axis=1) for member, say in heard], axis=0)
