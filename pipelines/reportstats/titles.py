"""What a column's title says that the column holds."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

GROUP = re.compile(
    r"(?i)(model|system|variant|method|agent|persona|模型|系统|方案|方法)[_ ]?(name|id|version|名称?|版本)?"
)
METRIC = re.compile(r"(?i)(metric|measure|variable|指标)[_ ]?(name|名称?)?")
IDENTIFIER = re.compile(
    r"[a-z]I[dD]$|(?i:(^|[_ ])(id|no|idx|index|seed|year|date|timestamp)$|^(#|run|repeat|trial|unnamed: 0)$"
    r"|编号|序号|年份|日期)"
)
WORDING = re.compile(
    r"(?i)(\w+[_ ])?(question|answer|expected|prediction|response|reference|gold|target)|.*(问题|题目|答案|回答)"
)


def plain(title: str) -> str:
    """Lower-case words with one space between them."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", title)).lower()
    text = re.sub(r"\+/?-", "±", text).replace("⬆", "↑").replace("⬇", "↓")
    text = re.sub(r"\bs\.(e|d)\b", r"s\1", re.sub(r"[-−](?=\)?$)", " minus", re.sub(r"\+(?=\)?$)", " plus", text)))
    return " ".join(re.findall(r"[一-鿿]+|\d+\.\d+|[^\W_一-鿿]+|[±%#↑↓]", text))


def _words(english: str, other: str = "") -> re.Pattern[str]:
    """A pattern for plain titles. Chinese words and signs have no spaces around them."""
    return re.compile(rf"(?<!\S)(?:{english})(?!\S)" + (f"|{other}" if other else ""))


ENTRY = _words(
    "name|entry|team|submission|participant|algorithm|classifier|llm|model|system|method|agent|unnamed 0",
    "名称|名字|队伍|团队|算法|模型|系统|方法|方案",
)
TASK = _words("tasks?|datasets?|benchmarks?|category|subject|subset|split|domain|language", "任务|数据集|类别|科目")
ITEM = _words(
    "prompt|input|output|text|file|filename|path|image|sample|example|item|case|test|query|problem|instruction|comment"
    "|notes?|url|link|time|date|question|doc|uuid",
    "提示|输入|输出|文本|文件|样本|用例|备注|时间",
)
VARIANT = _words(
    "pretrained|checkpoint|weights|version|revision|precision|dtype|quanti[sz]ation|size|variant|config|model|agent"
    "|method|system|backbone",
    "版本|配置|规模|模型",
)
SETTING = _words("size|version|shots?|fewshot|temperature|epochs?|steps?|fraction|lr", "版本|温度")
RANK = re.compile(
    r"(?!.*\b(mean|avg|average|median|reciprocal|lora)\b)"
    r"(# )?((\S+ )?rank(ing)?|rank(ing)? (?!.*(corr|loss|score|acc)).+)|(?!平均).*(排名|名次)"
)
SAMPLE_SIZE = re.compile(
    r"n|count|support|(sample|test) size|total (questions|samples|items|examples|cases)|(n|num|#) (total|parsed|valid)"
    r"|((n|num|number of|#) ?)?(samples|examples|items|questions|cases|obs|votes|battles"
    r"|runs|seeds|trials|folds|repeats)"
    r"|(sample|vote|run|seed|question) count|样本[数量]+|题目?数量?|总题数|投?票数|(重复|实验|运行)次数"
)
TALLY = re.compile(r"(n|num|#) (wins|losses|draws|ties)( \S+)?|rank .+ count")
# These describe an entry, and are seldom what an error is stated for.
DESCRIPTIVE = _words("params?|parameters|size|length|tokens|flops|temperature", "参数量|长度")
# An error rate, or an uncertainty?
DOUBTFUL = re.compile(r"(?:(.+?) ?)?(?:(?<![a-z])(?:err|error|variance|var)|误差|方差)")
AVERAGE = _words("mean|avg|average|value|%|pct|percent|↑|↓", "平均值?|均值")

LOWER = _words(
    "latency|cost|price|usd|time|duration|runtime|elapsed|seconds|ms|ttft|errors?|err|loss|[wc]er|perplexity|ppl|r?mse"
    "|mae|ae|s?mape|fid|ece|brier|nll|fpr|fnr|rank|ranking|memory|vram|hallucinations?|toxicity|failures?|regret",
    "延迟|时延|耗时|用时|时间|成本|费用|价格|错误|误差|损失|困惑度|排名|名次|内存|显存|幻觉|失败",
)
HIGHER = _words(
    r"acc\d*|accuracy|score|win|winrate|f1|precision|recall|auc|auroc|bleu|rouge\w*|elo|rating|pass|passed|correct"
    r"|success|reward|throughput|speed|speedup|efficiency|agreement|top ?\d|r2|em|map|ndcg|mrr|reciprocal|resolved",
    "准确|正确|精确|召回|得分|分数|总分|胜率|通过|成功|吞吐",
)
RATE = re.compile(r"\b(per|tokens|samples|images|requests) (s|sec|seconds?)\b")

Kind = Literal["se", "sd", "variance", "margin", "interval", "low", "high", "unnamed"]
_BOUND = r"(?:(?:ci|conf)\d* )?(?:{0})(?: bound| limit)?(?: ci\d*)?|ci\d*(?: \d\d)? (?:{1})"
KINDS: dict[Kind, re.Pattern[str]] = {
    "se": _words(r"(?:standard|std) ?err(?:or)?|sem?", "标准误差?"),
    "sd": _words(r"(?:standard|std?) ?dev(?:iation)?|std|sd", "标准偏?差"),
    "low": _words(_BOUND.format(r"lower|lcl|minus|q ?0?25|2\.5 %", "low|lo|l|min|lb") + "|low|lo|lb", "下[限界]"),
    "high": _words(_BOUND.format(r"upper|ucl|plus|q ?975|97\.5 %", "high|hi|u|max|ub") + "|high|hi|ub", "上[限界]"),
    "margin": _words(r"margin of error|error margin|moe|half ?width|ci\d* (?:half|margin)", "误差范围|半宽"),
    "interval": _words(r"ci\d*|\d\dci|conf(?:idence)? int(?:erval)?", "置信区间"),
    "unnamed": _words("±|uncertainty|error bars?|(?<!profit )margin", "不确定度"),
}
LEVEL = re.compile(r"(?<![\d.])(68|80|90|95|99)(?![\d.])")


@dataclass(frozen=True)
class Stated:
    """A title that names an uncertainty."""

    kind: Kind
    stem: str  # the rest of the title, which may name the measure
    level: int | None = None  # of an interval, in percent


def stated(title: str) -> Stated | None:
    text = plain(title)
    if re.search(r"(?<![a-z])(lower|higher) (is )?better", text):
        return None
    kind = next((kind for kind, pattern in KINDS.items() if pattern.search(text)), None)
    if kind is None:
        return None
    level = None
    if kind in ("low", "high", "margin", "interval"):
        if found := LEVEL.search(text):
            level, text = int(found[1]), " ".join(LEVEL.sub("", text, count=1).split())
        elif re.search(r"(025|975|2\.5|97\.5)\b", text):
            level = 95
    for each in (kind, "interval", "unnamed"):
        text = KINDS[each].sub(" ", text)
    return Stated(kind, core(text), level)


def core(text: str) -> str:
    """A plain title without the words that a measure has and its error lacks."""
    return " ".join(AVERAGE.sub(" ", text).replace("的", " ").split())


def lower_is_better(title: str) -> bool | None:
    """None if the title does not say, or says both."""
    text = plain(title)
    if "↓" in text or re.search("lower (is )?better|越[低小]越好", text):
        return True
    if "↑" in text or re.search("higher (is )?better|越[高大]越好", text) or RATE.search(text):
        return False
    # In `top1_err` and `brier_score`, the other word only says which error it is.
    if re.search(r"\b(err|error|error rate|loss|brier score)$", text):
        return True
    lower, higher = bool(LOWER.search(text)), bool(HIGHER.search(text))
    return None if lower == higher else lower


def is_offset(title: str) -> bool:
    return "minus" in plain(title).split()


def has_percent(title: str) -> bool:
    """Whether the title gives % as the unit. In `95% CI` it is the level."""
    return bool(re.search(r"(?<!\d)%", title))
