"""How `match` reads replies: each row is a reply and the answer that it gives, or does not give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import TaskError
from runner.scoring.markers import END_CHARS
from runner.scoring.match import KINDS, compare


def misread(kind, rows, right):
    """The rows whose verdict is not `right`, with what was read."""
    verdicts = [
        (reply, answer, *compare(reply, [answer], kind)) for answer, replies in rows.items() for reply in replies
    ]
    return [(reply, answer, read) for reply, answer, is_right, read in verdicts if is_right != right]


NUMBERS = {
    "70000": [
        *(
            "70,000",
            "$70000.00",
            "７００００",
            "７０，０００",
            "7万",
            "七万",
            "70 000",
            "70k",
            "7e4",
            "seventy thousand",
        ),
        *(r"\boxed{70{,}000}", r"$7 \times 10^{4}$", "7×10⁴", r"\(\$70,\!000\)", "利润是7万元。", "0.07 million"),
        "He made a profit of $70,000.",
    ],
    "23": [
        "We get 23 in all. (Check: 2 x 6 = 12.)",
        "It is 23.\nCheck: 23 - 11 = 12",
        "共23个。验算：23-11=12。",
        "OK. (23)",
    ],
    "18": [
        *("9 * 2 = 18\n#### 18", "9 * 2\nA: 18", "ANSWER: 18\nThat is 9 times 2.", "The answer is 18, since 9 x 2."),
        *("答案：18", "答案是 18，因为 9 乘 2。", "答案为十八", "答：她每天赚18元。", "<answer>18</answer> in 2 steps"),
        *("She makes **$18** from 9 eggs.", "**Final Answer**\n\n18\n\nChecked 2 times.", "18\n\nThat is 9 times 2."),
        *("The answer is 9 * 2 = 18.", "The answer is x = 18.", r"\boxed{x = 18}", r"\boxed{18 \text{ dollars}}"),
        *(
            "The answer is 16. Wait, the answer is 18.",
            "The answer is 16. Actually, it's 18.",
            "答案是16。不对，应该是18。",
        ),
        *("It is 18, not 16.", "是18，不是16。", "She makes $18 (9 eggs at $2).", "There were 18 on 2024-03-05."),
        *("What is 9 times 2? It is 18.", "It is 18. Shall I do the other 3?", "18 kg", "18cm²", "18°C", "18千克"),
        *(
            "#### 1. Eggs\n9 are left.\n#### 2. Money\nShe makes 18.",
            "Answer: After 3 days she has 18.\n\nCheck: 6 a day",
        ),
        *("A: She has 9 eggs.\nEach is $2.\nSo she makes 18.", "Answer:\n1. She has 9 eggs.\n2. She makes 18."),
        *("It is 18 for the two of them.", "If the answer is 16, 2 are left over. So it is 18.", "20-2=18", "- 18"),
        *(
            "The answer is 18. To see that the answer is right, halve it to get 9.",
            "It rose from 9 to 18.",
            "Answer: 16, no wait, 18.",
            "Answer: 18. Wait, it's 9 eggs and each brings 2.",
        ),
        *("<think>The answer is 16.</think>It is 18.", '{"steps": 2, "answer": 18, "sure": 1}', "GPT-4 says 18 of H2O"),
        *(
            "The answer is 18 hours, or 1080 minutes.",
            "18.000000000000004",
            "=<<9*2=18>>18 eggs",
            "共20个，还剩十八个。",
        ),
    ],
    "-5": ["-5", "−5", "It is -$5.", "x=-5", "负五", "零下5度", "negative five", "The answer is minus 5.", "答案是-5"],
    "0.5": [
        "1/2",
        r"\frac{1}{2}",
        r"\dfrac12",
        "½",
        ".5",
        "50%",
        "二分之一",
        "零点五",
        "one half",
        "Answer: 1/2 or 0.5",
    ],
    "2.5": ["2 1/2", "2½", r"2\frac{1}{2}", "two and a half", "two point five", "It is 2.50."],
    "25": ["25%", "百分之二十五", "twenty-five", "25 percent", r"25\%", "5^2", "It is 25."],
    "25%": ["0.25", "25", "1/4"],
    "1/3": ["0.333", "2/6", "33.3%", "0.3333333333333333"],
    "1": ["one", "There is one apple.", "The answer is one.", "一", "答案是一。", "还剩一个。"],
    "0": ["0", "zero", "零", "-0", "0.00"],
    "4": ["兔有四只。", "共 10 个头、28 只脚，所以兔有四只", "She has four apples."],
    "35000": ["三万五", "3万5千", "3.5万", "三万五千", "3万5000"],
    "105": ["一百零五", "one hundred and five", "a hundred and five"],
    "120000000": ["1亿2000万", "一亿二千万", "1.2 亿"],
    "2024": ["二〇二四", "两千零二十四"],
    "12 km": ["12"],
    "200": ["先是100，200是后来的"],
}
NOT_NUMBERS = {
    "5": [
        *(
            "25",
            "0.5",
            "5.5",
            "-5",
            "5,000",
            "1/5",
            "5万",
            "3-5",
            "3 to 5",
            "3~5",
            "3到5",
            "between 3 and 5",
            "2024-03-05",
        ),
        *(
            "4 or 5",
            "5 or 6",
            "The answer is 5 or 6.",
            "Answer: 5, 6, 7",
            "3, 4, 5",
            "答案是5或6",
            "4 cats or maybe 5 cats",
        ),
        *(
            "The answer is not 5.",
            "不是5",
            "What is 2 plus 5? I do not know.",
            "The answer is 5. No, it is 6.",
            "1.2.5",
        ),
        *(
            r"\boxed{\sqrt{5}}",
            r"\boxed{5\pi}",
            r"\boxed{\frac{x}{5}}",
            r"\frac{\pi}{5}",
            "x^5",
            "Answer: 5 + 2",
            "2 + 5",
        ),
        *(
            "More than 5.",
            "x > 5",
            "GPT-5",
            "10:05",
            "5 are left.\nAnswer: unknown",
            "Step 5: give up",
            "四五个",
            "1,5",
        ),
        *("Answer: 5:30", r"\boxed{5x+1}", r"\boxed{5, 6}", "5. I give up\n6. Really", "0x5"),
    ],
    "0": ["I am not sure.", "", "   ", "不知道", "零食", "0xff", "1e-999999"],
    "1": [
        "让我想一下。",
        "不一定",
        "万一错了呢",
        "这是一个难题",
        "No one knows.",
        "That is one of the hardest.",
        "第一",
        "不统一。",
    ],
    "10": ["十分抱歉", "这十分困难。", "答案是十分明显的"],
    "3": ["三角形", "星期三", "3-5", "The answer is 3-5."],
    "-5": ["3-5", "5", "2024-03-5"],
    "1/3": ["0.3", "0.33", "0.334"],
    "25%": ["0.25%", "2500%"],
    "0.125": ["0.13"],
    "12345678901234567890": ["12345678901234567891"],
    "102": ["10²"],
}
CHOICES = {
    "B": [
        *("B", "b", "(B)", "(b)", "B.", "**B**", "Ｂ", "B) Lyon", "Option B", r"\boxed{\text{B}}", "ANSWER: B", "A: B"),
        *(
            "The answer is (B), not A.",
            "answer: b",
            "选B",
            "故选B。",
            "答案：B",
            "【答案】B",
            "答案是B，A错误。",
            "B项正确，C项错误",
        ),
        *("I think B.", "Answer: I think it is B.", "It is B. A dog has four legs.", "B. Lyon, since C is a river."),
        *("B is correct, while C lacks a verb.", "I choose B over C.", "It is B, not C.", "It is B. C is wrong."),
        *(
            "The answer is A. Wait, the answer is B.",
            "The answer is A. Actually, it's B.",
            "B, I think.",
            "It is **B**, unlike C.",
        ),
        *(
            "Which?\nA. Paris\nB. Lyon\nC. Nice\n\nIt must be B.",
            "B\n\nA. Too big\nC. Too small",
            "As an AI, I'd say B",
        ),
        *(
            "The correct option is B: vitamin C.",
            "It is B, for its vitamin C.",
            "Answer: B\nA: wrong",
            "Answer: B, A is big",
        ),
    ],
    "A": [
        "A",
        "a",
        "A.",
        "The answer is A because it fits.",
        "A is correct.",
        "B is correct, so the false one is:\nA",
        "I would say A here.",
        "选A",
    ],
    "I": ["I", "Answer: I", "(I)"],
    "AC": [
        "AC",
        "A, C",
        "C and A",
        "答案：A、C",
        "选AC",
        "(A) and (C)",
        "Answer:\nA. Paris\nC. Nice",
        "A正确，B错误，C正确",
    ],
    '["A", "C"]': ["AC", "['A', 'C']"],
    "(c)": ["C"],
    "C. Nice": ["C"],
}
NOT_CHOICES = {
    "A": [
        *(
            "A dog barks.",
            "Answer: A good question.",
            "A or B",
            "A and C",
            "The answer is A or B.",
            "答案是A或B",
            "A/B",
        ),
        *(
            "The answer is a city.",
            "Not A.",
            "A is wrong.",
            "不选A",
            "Is it A? I cannot tell.",
            "DNA",
            "A: Paris\nB: Lyon",
        ),
        *(
            "The answer is (A) Paris or (B) Lyon.",
            "A. Paris\nB. Lyon\nC. Nice",
            "Answer: A, B, C, D",
            "Answer: A. Paris B. Lyon C. Nice",
            "A\nB\nC",
        ),
    ],
    "I": ["I am not sure.", "I don't know", "Answer: I cannot tell.", "I'm lost"],
    "C": [
        "A. Paris\nB. Lyon\nC. Nice",
        "(A) Paris (B) Lyon (C) Nice",
        "A, B or C",
        "Answer: C, or D is possible",
        "It is 5°C.",
        "C++",
        "",
        "A\nB\nC",
    ],
    "AC": ["A", "ABC", "A or C"],
}
TEXTS = {
    "Paris": [
        *("paris", " PARIS. ", '"Paris"', "“Paris”!", "**Paris**", "Ｐａｒｉｓ", "`Paris`", r"\boxed{\text{Paris}}"),
        *("The capital is Paris.", "It's Paris", "Lyon is smaller.\nAnswer: Paris", "**Answer: Paris**", "#### Paris"),
        *("The answer is Paris. It lies on the Seine.", "The answer is **Paris**.", "**Paris**\n\nIt is on the Seine."),
        *(
            "The answer is Lyon. Sorry, it is Paris.",
            "Answer: The capital is Paris.",
            "The answer is Paris because it is.",
        ),
    ],
    "北京": ["北京。", "「北京」", "答案：北京", "首都是北京。", "答案是北京，因为它是首都。"],
    "St. Louis": ["st.  louis", "The answer is St. Louis. It is big."],
    "391": ["391.0", "391.", "３９１"],
    "86400": ["86,400"],
    "4.0": ["4"],
    "?": ["?"],
    "The answer is no": ["the answer is no."],
    "two\nlines": ["two lines"],
}
NOT_TEXTS = {
    "Paris": [
        *(
            "not Paris",
            "The capital is not Paris.",
            "Paris or Lyon",
            "Lyon or Paris",
            "Answer: Paris, Lyon",
            "Parisian",
        ),
        *(
            "I don't think it is Paris.",
            "Is it Paris? No.",
            "It is not **Paris**.",
            "",
            "The answer is Paris. No, it's Lyon.",
        ),
        *("The capital is Lyon, and the largest city is Paris.", "If the answer is Paris, I am lost."),
    ],
    "北京": ["不是北京", "首都不是北京。", "北京或上海", "北京大学", "是上海还是北京"],
    "ff": ["0xffe", "0xff", "off"],
    "C": ["C++", "C#"],
    "5": ["25", "-5", ".5", "five"],
    "007": ["7"],
    "3.10": ["3.1"],
    "1/2": ["2/4"],
    "?": ["!", ""],
}


@pytest.mark.parametrize(("kind", "rows"), [("number", NUMBERS), ("choice", CHOICES), ("text", TEXTS)])
def test_the_answer_that_a_reply_gives_is_found(kind, rows):
    assert misread(kind, rows, right=True) == []


@pytest.mark.parametrize(("kind", "rows"), [("number", NOT_NUMBERS), ("choice", NOT_CHOICES), ("text", NOT_TEXTS)])
def test_what_a_reply_only_contains_is_not_its_answer(kind, rows):
    assert misread(kind, rows, right=False) == []


@pytest.mark.parametrize(
    ("kind", "answers"),
    [
        ("number", ["ff", "3 or 4", "2024-03-05", "1/0", "true", "一下", "2x+1"]),
        ("choice", ["Paris", "2", "A or B", "A dog"]),
    ],
)
def test_an_expected_answer_must_be_of_the_kind(kind, answers):
    for answer in answers:
        with pytest.raises(TaskError, match=f"is not a {kind}"):
            compare("1", [answer], kind)


def in_chinese(number):
    for scale, name in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= scale:
            count, rest = divmod(number, scale)
            return in_chinese(count) + name + ("零" * (rest < scale // 10) + in_chinese(rest) if rest else "")
    return "零一二三四五六七八九"[number]


@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([str, "{:,}".format, "{:,.2f}".format, lambda n: "负" * (n < 0) + in_chinese(abs(n))]),
    st.sampled_from(
        ["{}", "Of 12, it is {}.", "The answer is **{}** after 3 steps.", "算了3遍，答案是{}。", "7\n#### {}"]
    ),
)
def test_a_number_is_itself_and_no_other_however_it_is_written(number, write, sentence):
    reply = sentence.format(write(number))
    assert compare(reply, [str(number)], "number")[0]
    assert not compare(reply, [str(number + 1), str(10 * number + 1), str(-number or 7)], "number")[0]


PIECES = [
    *"0159.,-/^e%$*(){}\n ?:AIb一十万点零两",
    "分之",
    " or ",
    "Answer: ",
    "\\boxed{",
    "\\frac",
    "####",
    "one ",
    "答案是",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text())
def test_any_reply_gets_a_verdict_and_is_its_own_text(reply):
    for kind, answer in zip(KINDS, ["xyzzy", "777", "Q"], strict=True):
        assert not compare(reply, [answer], kind)[0] or answer in reply.upper()
    assert not reply.strip() or compare(reply, [reply.strip()], "text")[0]


def test_a_huge_reply_is_read_at_both_ends():
    filler = "and so on " * END_CHARS
    assert compare(f"Answer: 18\n{filler}", ["18"], "number")[0] and compare(f"{filler}18", ["18"], "number")[0]
    assert not compare(f"{filler}25{'x' * (END_CHARS - 1)}", ["5"], "number")[0]
    assert compare(filler, [filler.upper()], "text")[0]
