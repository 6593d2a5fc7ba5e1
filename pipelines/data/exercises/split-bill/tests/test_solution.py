import unittest

from solution import shares


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(shares(100, 3), [34, 33, 33])
        self.assertEqual(shares(2, 4), [1, 1, 0, 0])
        self.assertEqual(shares(90, 2), [45, 45])
        self.assertEqual(shares(0, 1), [0])

    def test_refusals(self):
        self.assertRaises(ValueError, shares, 5, 0)
        self.assertRaises(ValueError, shares, 5, -1)
