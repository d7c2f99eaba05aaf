KNOBS = {}
def T(name, default):
    return KNOBS.get(name, default)
