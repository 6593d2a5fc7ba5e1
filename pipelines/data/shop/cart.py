def total(lines: list[tuple[int, int]]) -> int:
    """The price of a cart in cents. Each line is (unit price, quantity)."""
    return sum(price for price, _ in lines)
