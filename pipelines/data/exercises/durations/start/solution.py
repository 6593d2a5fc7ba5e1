def seconds(text):
    raise NotImplementedError
