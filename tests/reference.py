"""The mathematics written plainly, one row at a time, with probabilities in 120-digit arithmetic.

Each function has the name and the argument names of the one in mpjax, and shares no code with it.
"""

import inspect

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 120

# A maximum is a norm of this order. Differences step far below 1/HARD, so ties share the derivative.
HARD = mp.mpf(10) ** 25
STEP = mp.mpf(10) ** -40

# The worked example: prior, model and oracle.
P, Q, R = np.array([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.45, 0.2, 0.35]])


def normalized(weights):
    total = sum(weights)
    return [weight / total if total else mp.zero for weight in weights]


def softmax(logits):
    return normalized([mp.exp(logit) for logit in logits])


def norm(values, alpha):
    alpha = min(alpha, HARD)
    return sum(value**alpha for value in values) ** (1 / mp.mpf(alpha))


def escapes(q, p):
    return any(a and not b for a, b in zip(q, p, strict=True))


def ratio(q, p, power=1):
    """q/p with 0/0 = 0. Zeros of p are a shared ε → 0, and only the leading order of (q/p)^power stays."""
    orders = [mp.sign(power) * (not b) if a else -mp.inf for a, b in zip(q, p, strict=True)]
    return [a / (b or 1) * (order == max(orders)) for a, b, order in zip(q, p, orders, strict=True)]


def soft_probability(logits, alpha, prior_logits):
    q, p = softmax(logits), softmax(prior_logits)
    return mp.zero if escapes(q, p) or not any(q) else 1 / norm(ratio(q, p), alpha)


def log_soft_probability(logits, alpha, prior_logits):
    return mp.log(soft_probability(logits, alpha, prior_logits))


def max_probability(logits, prior_logits):
    return soft_probability(logits, mp.inf, prior_logits)


def log_max_probability(logits, prior_logits):
    return mp.log(max_probability(logits, prior_logits))


def skeleton(logits, alpha, prior_logits):
    ratios = ratio(softmax(logits), softmax(prior_logits), alpha)
    if abs(alpha) > HARD:
        ratios = [value and value ** mp.sign(alpha) for value in ratios]
        return normalized([mp.mpf(value > max(ratios) * (1 - 1 / HARD)) for value in ratios])
    return normalized([value and value**alpha for value in ratios])


def log_skeleton(logits, alpha, prior_logits):
    return [mp.log(value) for value in skeleton(logits, alpha, prior_logits)]


def log_hypernormalize(logits, alpha):
    q = softmax(logits)
    return [mp.log(value and value / norm(q, alpha)) for value in q]


def posterior(logits, oracle_logits, prior_logits):
    joint = [a * b for a, b in zip(softmax(logits), softmax(oracle_logits), strict=True)]
    return normalized(ratio(joint, softmax(prior_logits)))


def log_posterior(logits, oracle_logits, prior_logits):
    return [mp.log(value) for value in posterior(logits, oracle_logits, prior_logits)]


def log_likelihood(logits, oracle_logits, prior_logits):
    q, r, p = softmax(logits), softmax(oracle_logits), softmax(prior_logits)
    if escapes(q, p):
        return -mp.inf
    return mp.log(mp.fdot(ratio(q, p), r) * max_probability(oracle_logits, prior_logits))


def log_intersection(logits, oracle_logits, alpha, prior_logits):
    likelihood = log_likelihood(logits, oracle_logits, prior_logits)
    return likelihood + log_soft_probability(logits, alpha, prior_logits)


def log_subset_likelihood(logits, oracle_logits, alpha):
    q, r = softmax(logits), softmax(oracle_logits)
    return -mp.inf if escapes(r, q) or not any(r) else -mp.log(norm(ratio(r, q), alpha))


def log_subset_intersection(logits, oracle_logits, alpha, prior_logits):
    likelihood = log_subset_likelihood(logits, oracle_logits, alpha)
    return likelihood + log_soft_probability(logits, alpha, prior_logits)


def _posterior_minus(others, logits, oracle_logits, prior_logits):
    possible = mp.isfinite(log_likelihood(logits, oracle_logits, prior_logits))
    return [
        possible * (a - b)
        for a, b in zip(posterior(logits, oracle_logits, prior_logits), others, strict=True)
    ]


def likelihood_gradient(logits, oracle_logits, prior_logits):
    return _posterior_minus(softmax(logits), logits, oracle_logits, prior_logits)


def intersection_gradient(logits, oracle_logits, alpha, prior_logits):
    return _posterior_minus(skeleton(logits, alpha, prior_logits), logits, oracle_logits, prior_logits)


def intersection_loss(logits, labels, alpha, prior_logits):
    ratios = ratio(softmax(logits), softmax(prior_logits))
    overlap = mp.fdot(ratios, labels)
    return mp.log(norm(ratios, alpha) / overlap) if overlap else mp.inf


def intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits):
    return intersection_loss(logits, [int(k == labels) for k in range(len(logits))], alpha, prior_logits)


def parameters(name):
    return list(inspect.signature(globals()[name]).parameters)


def evaluate(name, arguments, direction=None, distance=0):
    """The named function of NumPy arguments, moved along a direction, as an array of mpmath numbers."""
    exact = np.frompyfunc(mp.mpf, 1, 1)
    moved = {
        key: exact(np.asarray(value, float)) + exact((direction or {}).get(key, 0.0)) * distance
        for key, value in arguments.items()
    }
    return np.array(globals()[name](**moved))


def value(name, arguments):
    return evaluate(name, arguments).astype(float)


def derivatives(name, arguments, direction):
    """The first and second derivative along a direction, by differences; 0 for an infinite result."""

    def differences(before, here, after):
        if mp.isinf(here):
            return 0.0, 0.0
        return float((after - before) / (2 * STEP)), float((after - 2 * here + before) / STEP**2)

    points = (evaluate(name, arguments, direction, distance) for distance in (-STEP, 0, STEP))
    return np.vectorize(differences)(*points)
