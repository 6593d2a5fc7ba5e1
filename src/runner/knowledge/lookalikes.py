"""Radicals and strokes that look like a Chinese character, and that NFKC leaves as they are."""

# From the Unicode Character Database's property Equivalent_Unified_Ideograph (Unicode, Inc.).
_IDEOGRAPHS = {
    "⺁⺂⺃⺄⺅⺆⺈⺉⺊⺋⺌⺍⺎⺏⺐⺒⺓⺔⺖⺗⺘⺙⺛⺜": "厂乛乚乙亻冂刀刂卜㔾小小兀尣尢巳幺彑忄心扌攵旡日",
    "⺝⺞⺠⺡⺢⺣⺤⺥⺦⺧⺨⺩⺫⺬⺭⺯⺰⺱⺲⺳⺴⺶⺹⺺": "月歺民氵氺灬爫爫丬牛犭王目示礻糹纟罓罒㓁冗羊耂肀",
    "⺻⺼⺾⺿⻀⻁⻂⻃⻄⻅⻆⻈⻉⻋⻌⻍⻎⻏⻐⻑⻒⻓⻔⻖": "聿肉艹艹艹虎衤覀西见角讠贝车辶辶辶邑钅長镸长门阝",
    "⻗⻘⻙⻚⻛⻜⻝⻟⻠⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰": "雨青韦页风飞食飠饣马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙",
    "⻱⻲㇏㇐㇑㇒㇓㇔㇖㇚㇝㇟㇠": "龜亀乀一丨丿丿丶乛亅乀乚乙",
    # NFKC turns these Kangxi radicals into forms that nobody types.
    "戶靑": "户青",
}
TO_IDEOGRAPH = str.maketrans("".join(_IDEOGRAPHS), "".join(_IDEOGRAPHS.values()))
