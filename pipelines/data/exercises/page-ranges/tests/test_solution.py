import unittest

from solution import ranges


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(ranges([1, 2, 3, 7]), "1-3,7")
        self.assertEqual(ranges([5, 4]), "4,5")
        self.assertEqual(ranges([9, 1, 2, 2, 3, 10, 11]), "1-3,9-11")
        self.assertEqual(ranges([]), "")
