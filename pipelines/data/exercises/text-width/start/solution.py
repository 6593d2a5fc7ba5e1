def cut(text, columns):
    raise NotImplementedError
