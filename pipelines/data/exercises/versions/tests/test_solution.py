import unittest

from solution import newest


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(newest(["1.9", "1.10"]), "1.10")
        self.assertEqual(newest(["2.0", "2.0.0-rc1"]), "2.0")
        self.assertEqual(newest(["3-rc2", "3-rc10", "2.9"]), "3-rc10")
        self.assertEqual(newest(["1.0.1", "1"]), "1.0.1")
