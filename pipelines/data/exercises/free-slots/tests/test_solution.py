import unittest

from solution import free


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(free([(10, 11)], 9, 12), [(9, 10), (11, 12)])
        self.assertEqual(free([(13, 20), (8, 10), (9, 11)], 9, 17), [(11, 13)])
        self.assertEqual(free([(9, 15), (10, 11), (15, 17)], 9, 17), [])
        self.assertEqual(free([(18, 19)], 9, 17), [(9, 17)])
