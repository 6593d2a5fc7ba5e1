def newest(versions):
    raise NotImplementedError
