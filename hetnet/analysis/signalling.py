"""What one class's messages of one round say: signalling, structure, and for bits their vocabulary.

Steps of one episode are not independent, so every interval is a jackknife's over groups of whole episodes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from hetnet.analysis.transcript import Transcript
from hetnet.evaluation.intervals import Array, Estimate, margin
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team

GROUPS, MOST_ROWS, MOST_COLUMNS = 20, 30_000, 512
RANDOM_FEATURES, RIDGE = 256, 1e-3
MOST_VALUES = 64  # of a target that counts as discrete
ROWS_PER_CODE = 10  # with fewer, the information cannot be estimated
WORDS, FINDINGS = 10, 3  # the messages that are listed, and what is said of each
Flags = NDArray[np.bool_]


class Target(NamedTuple):
    """Something that a message may be about."""

    numbers: Array  # [rows, columns], with NaN where it is not known
    is_choice: bool  # it is scored by accuracy, and not by R squared

    @property
    def known(self) -> Flags:
        return np.asarray(~np.isnan(self.numbers).any(1))

    def varies(self) -> bool:
        return bool(self.known.any() and np.ptp(self.numbers[self.known], axis=0).any())

    def codes(self) -> tuple[Array, NDArray[np.intp]] | None:
        """Its distinct values, and each row's index among them. None if there are many."""
        values, indices = _distinct(np.nan_to_num(self.numbers, nan=-np.inf))
        return (values, indices) if len(values) <= MOST_VALUES else None


def _distinct(rows: Any) -> tuple[Any, NDArray[np.intp]]:
    as_bytes = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}").ravel()  # far quicker than axis=0
    values = as_bytes if rows.shape[1] > 1 else rows[:, 0]
    _, first, indices = np.unique(values, return_index=True, return_inverse=True)
    return rows[first], indices


def jackknife(statistic: Callable[[Flags], float], groups: NDArray[Any], unbiased: bool = False) -> Estimate:
    """`statistic` takes flags for the rows that count."""
    whole = statistic(np.ones(len(groups), bool))
    others = np.array([statistic(groups != group) for group in np.unique(groups)])
    if (count := len(others)) < 2:
        return Estimate(whole)
    value = whole + (count - 1) * (whole - others.mean()) if unbiased else whole
    half_width = margin(others.std() * (count - 1) ** 0.5, count)
    return Estimate(float(value), float(value - half_width), float(value + half_width))


def information(first: NDArray[np.intp], second: NDArray[np.intp], rows: Flags) -> float:
    """I(X; Y) = H(X) + H(Y) - H(X, Y), in bits."""

    def entropy(codes: NDArray[np.intp]) -> float:
        shares = np.bincount(codes[rows]) / max(1, rows.sum())
        return float(scipy.special.entr(shares).sum() / np.log(2))

    return entropy(first) + entropy(second) - entropy(first * (second.max() + 1) + second)


def _standardized(numbers: Array) -> Array:
    """Without the columns that never vary."""
    varying = numbers[:, np.ptp(numbers, axis=0) > 0] if len(numbers) else numbers
    return np.asarray((varying - varying.mean(0)) / varying.std(0))


class Probe:
    """Ridge regression from the message and random ReLUs of it. Each half of the episodes predicts the other."""

    def __init__(self, messages: Array, groups: NDArray[Any]) -> None:
        inputs, random = _standardized(messages), np.random.default_rng(0)
        weights = random.normal(size=(inputs.shape[1], RANDOM_FEATURES)) / max(1, inputs.shape[1]) ** 0.5
        hidden = np.maximum(inputs @ weights + random.normal(size=RANDOM_FEATURES), 0)
        self.features, self.groups = np.hstack([inputs, hidden, np.ones((len(inputs), 1))]), groups
        self._halves = [groups % 2 == half for half in (0, 1)]
        self._grams = [self.features[rows].T @ self.features[rows] for rows in self._halves]

    def predict(self, targets: Array, known: Flags) -> Array:
        predicted = np.zeros_like(targets)
        for half, gram in zip(self._halves, self._grams, strict=True):
            fitted, unknown = half & known, self.features[half & ~known]
            penalty = RIDGE * max(1, fitted.sum()) * np.eye(len(gram))
            centre = targets[fitted].mean(0) if fitted.any() else 0
            weights = np.linalg.solve(
                gram - unknown.T @ unknown + penalty, self.features.T @ ((targets - centre) * fitted[:, None])
            )
            predicted[~half] = centre + (self.features @ weights)[~half]
        return predicted

    def score(self, target: Target) -> Estimate:
        """The accuracy for a choice, and otherwise R squared in the mean over the columns that vary."""
        known = target.known
        if target.is_choice and (codes := target.codes()):
            values, indices = codes
            errors = (self.predict(np.eye(len(values))[indices], known).argmax(1) != indices).astype(float)
            spread = np.ones(len(errors))
        else:
            numbers = np.zeros((len(known), (varying := _standardized(target.numbers[known])).shape[1]))
            numbers[known] = varying
            errors, spread = np.square(self.predict(numbers, known) - numbers).mean(1), np.square(numbers).mean(1)
        return jackknife(
            lambda rows: 1 - errors[rows & known].sum() / max(spread[rows & known].sum(), 1e-12), self.groups
        )


def topographic_similarity(messages: Array, seen: Array, groups: NDArray[Any]) -> Estimate | None:
    """Spearman's correlation of the distances between two messages and between what their senders saw."""
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))[: len(groups) // 2 * 2]
    first, second = order.reshape(-1, 2).T  # random pairs within a group
    ranges = np.ptp(seen, axis=0)  # deviations would set one-hot values at unequal distances
    scaled = seen[:, ranges > 0] / ranges[ranges > 0]
    said, saw = (np.linalg.norm(rows[first] - rows[second], axis=1).round(6) for rows in (messages, scaled))
    if not (len(first) and np.ptp(said) and np.ptp(saw)):
        return None
    ranks = scipy.stats.rankdata([said, saw], axis=1)
    with np.errstate(all="ignore"):
        return jackknife(lambda rows: float(np.nan_to_num(np.corrcoef(ranks[:, rows])[0, 1])), groups[first])


def measure(transcript: Transcript, team: Team, class_index: int, round: int, is_binary: bool) -> dict[str, Any]:
    """`signalling` and `structure`, each beside its value for shuffled messages, and for bits the `vocabulary`."""
    members, random = team.slices[class_index], np.random.default_rng(0)
    steps, places = transcript.present[:, members].numpy().nonzero()
    chosen = random.permutation(len(steps))[:MOST_ROWS]
    steps, places = steps[chosen], places[chosen]
    if not len(steps):
        return {"messages": 0, "signalling": {}, "structure": None}

    def rows_of(by_agent: Any) -> Array:
        rows = by_agent.numpy()[steps, places].reshape(len(steps), -1)
        return np.asarray(rows[:, :: -(-rows.shape[1] // MOST_COLUMNS)], float)

    sent, groups = rows_of(transcript.sent[round][:, members]), transcript.episode.numpy()[steps] % GROUPS
    messages = np.hstack([rows_of(transcript.contents[round][:, members]) * sent, sent])  # silence says something too
    layout = ActionLayout(team.classes[class_index].action_space)
    targets = {"observation": Target(seen := rows_of(transcript.observations[class_index]), False)}
    if transcript.state is not None:
        targets["state"] = Target(rows_of(transcript.state[:, None].expand(-1, team.counts[class_index], -1)), False)
    targets["action"] = Target(rows_of(transcript.actions[class_index]), not layout.low)
    for name, values in transcript.labels.items():
        numbers = rows_of(values[:, members])
        targets[f"info/{name}"] = Target(numbers, bool((np.nan_to_num(numbers) % 1 == 0).all()))
    targets = {name: target for name, target in targets.items() if target.varies()}

    versions = {"value": messages, "shuffled": random.permutation(messages)}
    probes = {key: Probe(version, groups) for key, version in versions.items()}
    words = {key: _distinct(version) for key, version in versions.items()} if is_binary else {}
    is_countable = is_binary and len(words["value"][0]) * ROWS_PER_CODE <= len(messages)
    signalling = {}
    for name, target in targets.items():
        codes = target.codes()
        kind = "accuracy" if target.is_choice and codes else "r_squared"
        signalling[name] = {kind: _beside({key: probe.score(target) for key, probe in probes.items()})}
        if is_countable and codes:
            known = target.known
            by_version = {
                key: partial(information, indices[known], codes[1][known]) for key, (_, indices) in words.items()
            }
            signalling[name]["bits"] = _beside(
                {key: jackknife(bits, groups[known], True) for key, bits in by_version.items()}
            )
    structure = _beside({key: topographic_similarity(version, seen, groups) for key, version in versions.items()})
    result = {
        "messages": len(messages),
        "share_sent": float(sent.mean()),
        "signalling": signalling,
        "structure": structure,
    }
    return result | ({"vocabulary": _vocabulary(*words["value"], targets)} if is_binary else {})


def _beside(versions: dict[str, Estimate | None]) -> dict[str, Any] | None:
    value, shuffled = versions.values()
    return None if value is None else value._asdict() | {"shuffled": shuffled and shuffled._asdict()}


def _facts(targets: dict[str, Target]) -> Iterator[tuple[str, Flags]]:
    """Things that are true of a row or not, by name."""
    for name, target in targets.items():
        name, numbers = name.removeprefix("info/"), target.numbers
        if numbers.shape[1] == 1 and target.is_choice and (codes := target.codes()):
            values = [value for value in codes[0][:, 0] if np.isfinite(value)]
            yield from (
                (f"{name} = {value:g}", numbers[:, 0] == value)
                for value in (values[1:] if values == [0, 1] else values)
            )
            continue
        for column, values in enumerate(numbers.T):
            place, middle = name if numbers.shape[1] == 1 else f"{name}[{column}]", float(np.nanmedian(values))
            if np.isin(values, (0, 1)).all():
                yield f"{place} = 1", values == 1
            else:
                yield from ((f"{place} > {middle:.3g}", values > middle), (f"{place} < {middle:.3g}", values < middle))


def _vocabulary(words: Array, indices: NDArray[np.intp], targets: dict[str, Target]) -> dict[str, Any]:
    """The most frequent messages, and how often each fact is true when they are sent. Labels come before columns."""
    counts = np.bincount(indices)
    frequent = [word for word in np.argsort(-counts, kind="stable")[:WORDS] if counts[word] >= ROWS_PER_CODE]
    named = {name: target for name, target in targets.items() if name.startswith("info/") or name == "action"}
    facts = dict(_facts(named if named.keys() - {"action"} else targets))
    usual = {name: float(flags.mean()) for name, flags in facts.items() if 0 < flags.mean() < 1}
    listed = []
    for word in frequent:
        given = {name: float(facts[name][indices == word].mean()) for name in usual}
        # By how many standard deviations of the fact it is more often true than usual.
        surprise = {name: (given[name] - share) / (share * (1 - share)) ** 0.5 for name, share in usual.items()}
        clear = [
            name
            for name in sorted(usual, key=surprise.__getitem__, reverse=True)
            if surprise[name] > max(0.3, 4 / counts[word] ** 0.5)
        ]
        bits = "".join(str(int(bit)) for bit in words[word][:-1]) if words[word][-1] else "silence"
        listed.append(
            {
                "message": bits,
                "share": float(counts[word] / len(indices)),
                "goes_with": clear[:FINDINGS],
                "facts": given,
            }
        )
    return {"distinct": len(words), "usual": usual, "messages": listed}
