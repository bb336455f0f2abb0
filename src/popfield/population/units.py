"""Units of measurement: when two spellings are one unit, and how prefixes convert."""

import re
import unicodedata

_PREFIXES = {"p": -12, "n": -9, "μ": -6, "m": -3, "c": -2, "d": -1, "": 0, "k": 3, "M": 6}


def _word(match: re.Match[str]) -> str:
    word = re.sub(r"^u(?=\w)", "μ", match[0], flags=re.IGNORECASE)
    if prefixed := re.fullmatch(r"(?i)(.?)(hz|bq|ohm)|(.)(pa|ev)", word):
        prefix, base = prefixed[1] or prefixed[3] or "", prefixed[2] or prefixed[4]
        return prefix.replace("K", "k") + base.capitalize()
    if (
        len(word) > 2 or word[-1] in "gGlL"
    ):  # Case tells mHz from MHz, but not BPM from bpm or mmHg from mmhg.
        return word.lower()
    return word.replace("K", "k") if len(word) > 1 else word


def canonical(unit: str) -> str:
    """One spelling for each unit. mM is not mm, nor mV MV; but ml is mL, and uV is µV."""
    return re.sub(r"[^\W\d]+", _word, unicodedata.normalize("NFKC", unit)).replace(" ", "")


def factor(unit: str, wanted: str) -> float | None:
    """What turns numbers in one unit into another, if the two differ in their prefixes alone."""
    unit, wanted = canonical(unit), canonical(wanted)
    for first, power in _PREFIXES.items():
        for second, other in _PREFIXES.items():
            base = unit.removeprefix(first)
            if base and first + base == unit and second + base == wanted:
                return 10.0 ** (power - other)
    return 1.0 if unit == wanted else None
