def check(parts, program):
    pass
