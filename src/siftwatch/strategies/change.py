"""Ask where an answer would change the model most."""

from siftwatch.errors import SiftwatchError
from siftwatch.strategies.committees import difference, halves
from siftwatch.strategies.strategy import Floats, Query, Strategy


@Strategy
def model_change(query: Query) -> Floats:
    """The paper's prose: where the committee's mean output is furthest from the base model's."""
    first, second = halves(query)
    return difference((first + second) / 2, query.probabilities())


@Strategy
def model_change_steps(query: Query) -> Floats:
    """The paper's numbered steps. The caller takes the last two: label the rows, and refit."""
    base = query.probabilities()  # step 1
    first, second = halves(query)
    disputed = query.best(difference(first, second))  # steps 2 and 3
    # The paper gives these rows no targets. True labels would be answers that nobody counted.
    votes = query.classes[(first + second)[disputed].argmax(axis=1)]
    new = query.taught(disputed, votes)  # step 4
    return difference(new, base)  # steps 5 and 6


@Strategy
def gradient_length(query: Query) -> Floats:
    """Expected gradient length (Settles, Craven and Ray, 2007), for a `SigmoidNetwork`."""
    if not hasattr(query.classifier, "expected_gradient_length"):
        name = type(query.classifier).__name__
        raise SiftwatchError(f"gradient_length needs a SigmoidNetwork; {name} has no gradients.")
    return query.base().expected_gradient_length(query.X)
