import unittest

from cart import total


class TotalTest(unittest.TestCase):
    def test_adds_lines(self):
        self.assertEqual(total([(250, 1), (100, 1)]), 350)
