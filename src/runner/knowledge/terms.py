"""The terms of keyword search. Chinese has no spaces, so its terms are characters and pairs of them."""

import re
import unicodedata
from operator import add

# Radicals and strokes that look like a Chinese character, and that NFKC leaves as they are.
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
# Han, kana and Hangul.
_CJK = "\u3007\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
_RUN = re.compile(f"[{_CJK}]+")
# A line wraps in the middle of a word, and forms space their labels out.
_WRAPPED_RUN = re.compile(f"[{_CJK}]+(?:[ \n]{{1,2}}[{_CJK}]+)*")
_WORD = re.compile(f"[^\\W_{_CJK}]+")
_CAMEL_CASE = re.compile(r"[a-z][A-Z][a-z]")
_CAMEL_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOOKALIKE = re.compile(f"[{''.join(map(chr, TO_IDEOGRAPH))}]")
# Soft hyphens, marks of no width, variation selectors, and the colour codes in a log.
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef]|\x1b\\[[0-9;]*m")
_GROUPED_NUMBER = re.compile(r"\b\d{1,3}(?:,\d{3})+(?!\d)", re.ASCII)
# Stop words, which say nothing about the subject of a question.
_STOP_WORDS = set(
    """
    a an and any are as at be by can could did do does for from get has have how i if in is it its many me much must my
    of on or our please s should t tell that the their there this to us was we were what when where which who why will
    with would you your
    """.split()  # noqa: SIM905
)
_CHINESE_STOP_WORDS = re.compile("为什么|是什么|什么|怎么样|怎么|怎样|如何|多少|哪些|哪个|哪里|请问|是否|[吗呢吧啊]")
_STOP_CHARACTERS = set("的了是在和与有我你他她它们这那个不也就都要能可以为之及或吗请一")


def _normalize(text: str) -> str:
    """Replace full-width forms, ligatures and the radicals that PDFs use with ordinary characters."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return _LOOKALIKE.sub(lambda found: found[0].translate(TO_IDEOGRAPH), text)


def _ngrams(run: str) -> list[str]:
    return [*map(add, run, run[1:], strict=False), *run]


def index_text(text: str) -> str:
    """Prepare text for SQLite's tokenizer, which only splits at spaces and stems English."""
    text = _normalize(text)
    # 12,500 is one number in a sentence and two in a CSV row, so it is indexed both ways.
    text = " ".join([text, *(number.replace(",", "") for number in _GROUPED_NUMBER.findall(text))])
    if not text.isascii():
        text = _WRAPPED_RUN.sub(lambda run: f" {' '.join(_ngrams(''.join(run[0].split())))} ", text)
    if _CAMEL_CASE.search(text):
        text += " " + " ".join(" ".join(_CAMEL_PART.findall(word)) for word in text.split() if _CAMEL_CASE.search(word))
    return text


def query_terms(query: str) -> list[str]:
    """Return the query's distinct terms. They hold only letters and digits, so none is search syntax."""
    text = _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", ""), _normalize(query).lower())
    words, runs = _WORD.findall(text), _RUN.findall(_CHINESE_STOP_WORDS.sub(" ", text))
    terms = [word for word in words if word not in _STOP_WORDS]
    terms += [gram for run in runs for gram in _ngrams(run) if gram not in _STOP_CHARACTERS]
    return list(dict.fromkeys(terms or [*words, *(gram for run in _RUN.findall(text) for gram in _ngrams(run))]))
