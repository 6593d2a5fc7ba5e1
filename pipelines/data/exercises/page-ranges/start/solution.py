def ranges(pages):
    raise NotImplementedError
