def shares(cents, people):
    raise NotImplementedError
