"""Events, set objectives and R_α in the manner of `reference`: plain formulas in 120-digit arithmetic."""

from tests import reference
from tests.reference import HARD, escapes, mp, normalized, ratio, soft_probability, softmax


def log_renyi_probability(logits, alpha, prior_logits):
    q, p = softmax(logits), softmax(prior_logits)
    if not any(q) or not any(p) or (escapes(q, p) and alpha > 1):
        return -mp.inf
    if alpha > HARD:
        return reference.log_max_probability(logits, prior_logits)
    return -mp.log(sum(a**alpha * b ** (1 - alpha) for a, b in zip(q, p, strict=True) if a)) / alpha


def log_renyi_intersection(logits, oracle_logits, alpha, prior_logits):
    likelihood = reference.log_likelihood(logits, oracle_logits, prior_logits)
    return (
        likelihood
        if mp.isinf(likelihood)
        else likelihood + log_renyi_probability(logits, alpha, prior_logits)
    )


def complement(logits, alpha, prior_logits):
    c, q, p = soft_probability(logits, alpha, prior_logits), softmax(logits), softmax(prior_logits)
    # At α = ∞ the norm of order HARD leaves a tied state a rejection chance near 1/HARD.
    return normalized([(b - c * a) * (b - c * a > 10 * b / HARD) for a, b in zip(q, p, strict=True)])


def coarsen(logits):
    """States 0 and 2 merge into group 2, state 1 is group 0, and group 1 is empty."""
    q = softmax(logits)
    return [mp.log(q[1]), -mp.inf, mp.log(q[0] + q[2])]


def _set_objectives(c, oracle_c, both):
    """Union, symmetric difference and Jaccard index."""
    union = c + oracle_c - both
    return [union, union - both, both / (union or 1)]


def independent(logits, oracle_logits, alpha, prior_logits):
    c, oracle_c = (soft_probability(row, alpha, prior_logits) for row in (logits, oracle_logits))
    overlap = mp.fdot(ratio(softmax(logits), softmax(prior_logits)), softmax(oracle_logits))
    return _set_objectives(c, oracle_c, c * oracle_c * overlap)


def nested(logits, oracle_logits, alpha, prior_logits):
    c, oracle_c = (soft_probability(row, alpha, prior_logits) for row in (logits, oracle_logits))
    pairs = zip(softmax(logits), softmax(oracle_logits), strict=True)
    return _set_objectives(c, oracle_c, sum(min(c * a, oracle_c * b) for a, b in pairs))
