"""What the options do to a file of any format: choose channels, standardise, cut windows and pool."""

from collections.abc import Callable, Sequence

from popfield.base.reading import Reading
from popfield.population import Population, cutting
from popfield.population.names import listed
from popfield.population.roles import Finder


def chosen(names: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """Where each wanted channel is among `names`; all of them if none is asked for."""
    places, find = {name: k for k, name in enumerate(names)}, Finder(names)
    if not wanted:
        return places
    found = {}
    for channel in wanted:
        if name := next(filter(None, map(find.get, [channel, *channel.split("|")])), None):
            found[channel] = places[name]
    if not found:
        raise cutting.NothingLeft(f"It has no {listed(wanted)} for `values`, only {listed(names, 40)}.")
    return found


def window_origin(data: Population, options: Reading) -> float | str:
    """Where times count from a given origin already, windows leave them so."""
    if options.origin in (None, "start"):
        return "start"
    return options.origin or 0.0 if data.origins is None else 0.0


def shaped(
    data: Population, options: Reading, cut: Callable[[Population], Population] | None = None
) -> Population:
    """Standardised, then cut into windows, then pooled, as far as the options ask."""
    if options.standardize:
        data = data.standardized()
    if cut:
        data = cut(data)
    elif options.window:
        data = cutting.windows(
            data, options.window, options.stride or options.window, window_origin(data, options)
        )
    return cutting.max_pooled(data, options.max_pool) if options.max_pool else data


def with_channels(data: Population, wanted: Sequence[str]) -> Population:
    """Only the wanted channels, of those that there are."""
    places = chosen(data.channels, wanted)
    if not wanted:
        return data
    columns = list(places.values())
    flags = data.censoring[:, columns] if data.censored else None
    return data.with_values(data.values[:, columns], list(places), censoring=flags)
