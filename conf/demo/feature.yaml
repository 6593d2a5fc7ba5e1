build.architect:
  - {tool: read, args: {file_path: cart.py}}
  - tool: team_create_task
    args: {title: Add discounted(), description: "{{ inputs.feature }} Test it in test_discount.py.", owner: coder}
  - text: The coder has the task.
  - {tool: read, args: {file_path: cart.py}}
  - tool: team_create_task
    args: {title: Write the commit message, description: cart.py gains discounted() and its tests., owner: scribe}
  - text: The code is right. The scribe writes the message.
  - text: Add percentage discounts to the cart (scripted)
build.coder:
  - {tool: read, args: {file_path: cart.py}}
  - tool: edit
    args:
      file_path: cart.py
      old_string: "def total("
      new_string: |-
        def discounted(cents: int, percent: int) -> int:
            if not 0 <= percent <= 100:
                raise ValueError("percent must be from 0 to 100")
            return cents * (100 - percent) // 100


        def total(
  - tool: write
    args:
      file_path: test_discount.py
      content: |
        import unittest

        from cart import discounted


        class DiscountTest(unittest.TestCase):
            def test_rounds_down(self):
                self.assertEqual(discounted(999, 10), 899)

            def test_refuses_a_bad_percent(self):
                self.assertRaises(ValueError, discounted, 999, 101)
  - {tool: bash, args: {description: Run the tests, command: python3 -m unittest}}
  - {tool: team_update_task, args: {task_id: t1, status: completed, result: "The tests say: {{ result }}"}}
  - text: Done.
build.scribe:
  - {tool: team_update_task, args: {task_id: t2, status: completed, result: Add percentage discounts to the cart}}
  - text: Done.
