import unittest

from solution import cut


class SolutionTest(unittest.TestCase):
    def test_values(self):
        self.assertEqual(cut("teapot", 3), "tea")
        self.assertEqual(cut("绿茶tea", 5), "绿茶t")
        self.assertEqual(cut("绿茶", 3), "绿")
        self.assertEqual(cut("Ａb", 2), "Ａ")
        self.assertEqual(cut("茶a", 1), "")
