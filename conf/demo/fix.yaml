code:
  - {tool: read, args: {file_path: cart.py}}
  - tool: edit
    args: {file_path: cart.py, old_string: "price for price, _ in", new_string: "price * quantity for price, quantity in"}
  - tool: write
    args:
      file_path: test_quantity.py
      content: |
        import unittest

        from cart import total


        class QuantityTest(unittest.TestCase):
            def test_multiplies(self):
                self.assertEqual(total([(250, 3)]), 750)
  - {tool: bash, args: {description: Run the tests, command: python3 -m unittest}}
  - text: total() now multiplies by the quantity (scripted).
message:
  - text: Count quantities in the cart's total (scripted)
