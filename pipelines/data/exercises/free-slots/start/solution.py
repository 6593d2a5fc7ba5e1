def free(busy, start, end):
    raise NotImplementedError
