"""How many plausible fields have each fixed point and cycle, and where they have it."""

from dataclasses import replace

import numpy as np

from popfield.phase.dynamics import FixedPoint, LimitCycle, Section, kind_of, period_of

SUPPORTED = 0.9  # with this much support, a fixed point or cycle is stated as found
_SAME_PLACE = 0.5  # SDs of the visited states
_NUDGE = 0.01  # SDs, for a Jacobian
_TURNS, _STEPS = 8, 48  # of a plausible field's orbit, and of the solver in each turn
_ENDS = (0.05, 0.95)


def supported_point(section: Section, point: FixedPoint, draws: int) -> FixedPoint:
    """Each plausible field's own point is found by Newton's method, starting from this one."""
    start, scale, pace = point.state[section.moving], section.scale, section.pace()
    places, eye = np.tile(start, (draws, 1)), np.eye(len(start))
    nudges = _NUDGE * scale * np.vstack([0 * eye[0], eye, -eye])
    for _ in range(12):
        rates = np.nan_to_num(section.plausible(places[:, None] + nudges) / scale / pace)
        ups, downs = np.split(rates[:, 1:], 2, axis=1)
        slopes = (ups - downs).mT / (2 * _NUDGE)
        step = -(np.linalg.pinv(slopes, rtol=1e-6) @ rates[:, 0, :, None])[..., 0]
        length = np.linalg.norm(step, axis=1)
        places = places + scale * step / (length / _SAME_PLACE).clip(1)[:, None]
        if length.max() < 1e-3:
            break
    values = np.linalg.eigvals(slopes * pace).astype(complex)
    still = np.linalg.norm(rates[:, 0], axis=1) < 0.01
    same = still & (section.distance(places, start[None]) < _SAME_PLACE)
    same &= np.array([kind_of(each, pace) == point.kind for each in values])
    if not same.any():
        return point
    periods = [period for each in values[same] if (period := period_of(each))] if point.period else []
    return replace(
        point,
        support=float(same.mean()),
        measured_interval=np.quantile(section.measured(places[same]), _ENDS, axis=0),
        period_interval=tuple(np.quantile(periods, _ENDS).tolist()) if periods else None,
    )


def supported_cycle(section: Section, cycle: LimitCycle, draws: int) -> LimitCycle:
    """Each plausible field is followed from this cycle for some turns, and must settle on one near it."""
    orbit = cycle.states[:, section.moving]
    speed = section.size(section.rates(orbit))
    fastest = np.abs(np.linalg.eigvals(section.jacobian(orbit))).max()
    steps = int(np.clip(cycle.period * fastest, _STEPS, 4 * _STEPS))
    start, h = orbit[speed.argmax()], cycle.period / steps
    path, low, high = (
        [np.tile(start, (draws, 1, 1))],
        *(start + side * 20 * section.scale for side in (-1, 1)),
    )
    for _ in range(_TURNS * steps):
        k1 = section.plausible(path[-1])
        k2 = section.plausible(path[-1] + h / 2 * k1)
        k3 = section.plausible(path[-1] + h / 2 * k2)
        trial = path[-1] + h * k3
        k4 = section.plausible(trial)
        total = k1 + 2 * (k2 + k3) + k4
        moved = path[-1] + h / 6 * total
        path.append(np.nan_to_num(moved).clip(low, high))
    found = (_last_turn(section, each, orbit) for each in np.concatenate(path, axis=1))
    periods = [h * length for length in found if length]
    if not periods:
        return cycle
    ends = np.quantile(periods, _ENDS).tolist()
    return replace(cycle, support=len(periods) / draws, period_interval=tuple(ends))


def _last_turn(section: Section, path: np.ndarray, orbit: np.ndarray) -> float | None:
    """Its length in steps, if the path's returns to one plane close in on a cycle near `orbit`."""
    scaled = path / section.scale
    late = scaled[len(path) // 2 :]
    centre = late.mean(axis=0)
    ahead = (scaled - centre) @ np.linalg.svd(late - centre, full_matrices=False)[2][0]
    rising = np.flatnonzero((ahead[:-1] < 0) & (ahead[1:] >= 0))
    if len(rising) < 4:
        return None
    share = ahead[rising] / (ahead[rising] - ahead[rising + 1])
    changes = scaled[rising + 1] - scaled[rising]
    returns = scaled[rising] + share[:, None] * changes
    *_, earlier, last = np.linalg.norm(np.diff(returns, axis=0), axis=1)
    # The moves that are left form a geometric series, unless the path has all but closed.
    left = 0.0 if last < 0.01 else last**2 / (earlier - last) if last < earlier else np.inf
    turn = path[rising[-2] : rising[-1] + 1]
    if section.distance(turn, orbit).mean() + left > _SAME_PLACE or len(turn) < 4:
        return None
    return float(np.diff(rising + share)[-1])
