import json, os

KNOBS = json.loads(os.environ.get("KN", "{}"))


def K(name, default):
    return KNOBS.get(name, default)
