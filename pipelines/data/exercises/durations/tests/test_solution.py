import unittest

from solution import seconds


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(seconds("45s"), 45)
        self.assertEqual(seconds("1h30m"), 5400)
        self.assertEqual(seconds("2h5s"), 7205)
        self.assertEqual(seconds("0m"), 0)

    def test_refusals(self):
        self.assertRaises(ValueError, seconds, "")
        self.assertRaises(ValueError, seconds, "30m1h")
        self.assertRaises(ValueError, seconds, "5")
        self.assertRaises(ValueError, seconds, "1h1h")
