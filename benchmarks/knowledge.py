"""Knowledge bases: the speed of search and sync on made-up text, and recall at 8 on a stated question set."""

import argparse
import json
import random
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles

import numpy as np
import yaml

from runner.errors import UserError
from runner.knowledge.base import Base
from runner.knowledge.sync import MIN_AGE_SECONDS
from runner.project_dir import ProjectDir
from runner.spec.base import validate
from runner.spec.knowledge import KnowledgeBase

FILES, PASSAGES_EACH, QUESTIONS = 5_000, 20, 100
# That of qwen3-embedding:0.6b.
WIDTH = 1024
KINDS = ("same words", "other words", "other language")
NOTES_EACH = 12
# They name the handbook's topics and answer nothing.
NOTES = {
    "zh": (
        "会上讨论了{}的现行规定，没有形成结论，下个月再议。",
        "有同事问到{}需要多久、应该找谁，行政部会后答复。",
        "关于{}的问卷已经发出，目前收回{n}份。",
        "公司每年都会修订{}的说明，今年的草稿还在征求意见。",
        "{}的负责人本周休息，相关申请可以先提交。",
        "新员工对{}还不太了解，培训时要多花{n}分钟讲解。",
    ),
    "en": (
        "The meeting went over the rules on {}, reached no decision, and will return to them next month.",
        "Someone asked how long {} should take and who must approve. An answer was promised.",
        "The survey on {} has had {n} replies so far.",
        "The page on {} is revised every year, and this year's draft is open for comments.",
        "The owner of {} is away this week, so requests will wait a few days.",
        "New staff know little about {}, so training will spend {n} more minutes on it.",
    ),
}


class Language:
    """Made-up words with the frequencies of real ones (Zipf's law): a few are in nearly every passage."""

    def __init__(self, rng: random.Random, chinese: bool) -> None:
        self._rng, self._joint, self._stop = rng, "" if chinese else " ", "。" if chinese else ". "
        letters = [chr(0x4E00 + n) for n in range(3500)] if chinese else list("etaoinshrdlcumwfgypbvk")
        weights = list(accumulate(1 / (rank + 5) for rank in range(len(letters))))
        lengths = (1, 2, 2, 2, 3) if chinese else (3, 4, 5, 6, 7, 8)
        self._words = ["".join(rng.choices(letters, cum_weights=weights, k=rng.choice(lengths))) for _ in range(50_000)]
        self._weights = list(accumulate(1 / (rank + 1) for rank in range(len(self._words))))

    def sentence(self, words: int = 14) -> str:
        return self._joint.join(self._rng.choices(self._words, cum_weights=self._weights, k=words)) + self._stop

    def passage(self) -> str:
        text = ""
        while len(text) < 740:
            text += self.sentence()
        return text

    def commonest(self) -> str:
        return " ".join(self._words[:3])


class _RandomVectors(BaseHTTPRequestHandler):
    """Stands in for a model, whose own time depends on the machine that serves it."""

    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        vectors = [np.random.default_rng(zlib.crc32(text.encode())).integers(-99, 100, WIDTH) for text in texts]
        body = json.dumps({"embeddings": [vector.tolist() for vector in vectors]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _embedding_server() -> Iterator[dict[str, object]]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _RandomVectors) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"id": "random", "base_url": f"http://127.0.0.1:{server.server_port}", "batch": 500}
        server.shutdown()


def _base(root: Path, embedding: object = None) -> Base:
    spec = validate(KnowledgeBase, {"sources": "docs", "embedding": embedding}, "--embedding")
    return Base(ProjectDir.open(root), "bench", spec)


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def _report(what: str, samples: list[tuple[float, float]], target: float | None = None) -> None:
    walls = [wall for wall, _ in samples]
    worst = quantiles(walls, n=20)[-1] if len(walls) >= 20 else max(walls)
    spread = f", {'95th percentile' if len(walls) >= 20 else 'slowest'} {worst * 1000:,.0f} ms" if walls[1:] else ""
    verdict = f"; target {target * 1000:,.0f} ms {'met' if worst < target else 'MISSED'}" if target else ""
    cpu = median(cpu for _, cpu in samples)
    print(f"  {what}: {median(walls) * 1000:,.0f} ms (CPU {cpu * 1000:,.0f} ms){spread}{verdict}", flush=True)


def _searches(base: Base, queries: list[str]) -> list[tuple[float, float]]:
    def search(query: str) -> None:
        if not base.search(query):
            raise UserError(f"nothing was found for {query!r}, so its time means nothing.")

    return [_timed(partial(search, query)) for query in queries]


def speed(root: Path, files: int) -> None:
    rng = random.Random(0)
    languages = [Language(rng, chinese) for chinese in (True, False)]
    for number in range(files):
        path = root / f"docs/{number % 50}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join(languages[number % 2].passage() for _ in range(PASSAGES_EACH)), encoding="utf-8")
    time.sleep(MIN_AGE_SECONDS)
    questions = [languages[number % 2].sentence(rng.randint(4, 16)) for number in range(QUESTIONS)]
    keyword = _base(root)
    first = _timed(keyword.sync)
    print(f"speed: {files:,} files, {sum(file.passages for file in keyword.status().files):,} passages, half Chinese")
    _report("first sync", [first])
    _report("sync with nothing changed", [_timed(keyword.sync) for _ in range(5)], 2)
    _report("keyword search", _searches(keyword, questions), 0.1)
    _report("keyword search for the commonest words", _searches(keyword, [e.commonest() for e in languages] * 3), 0.1)
    with _embedding_server() as embedding:
        hybrid = _base(root, embedding)
        _report(f"storing vectors of {WIDTH} numbers", [_timed(hybrid.sync)])
        _report("hybrid sync with nothing changed", [_timed(hybrid.sync) for _ in range(5)], 2)
        _report("first hybrid search, which loads the vectors", _searches(hybrid, questions[:1]))
        _report("hybrid search", _searches(hybrid, questions), 0.3)


def write_handbook(root: Path) -> list[tuple[str, str, str, str]]:
    """The questions, each as language of the answer, kind, question and the passage that answers it."""
    handbook = yaml.safe_load(Path(__file__).with_name("knowledge_questions.yaml").read_text(encoding="utf-8"))
    rng, questions = random.Random(0), []
    (root / "docs").mkdir(parents=True)
    for language, entries in handbook.items():
        sections = [f"## {heading}\n\n{text}\n" for heading, text, *_ in entries]
        (root / f"docs/{language}.md").write_text("\n".join(sections), encoding="utf-8")
        topics = [entry[0].lower() for entry in entries]
        for number, topic in enumerate(topics * NOTES_EACH):
            about = zip(rng.sample(NOTES[language], 3), [topic, *rng.sample(topics, 2)], strict=True)
            note = " ".join(form.format(each, n=rng.randint(5, 60)) for form, each in about)
            (root / f"docs/{language}{number}.txt").write_text(note, encoding="utf-8")
        for _, text, asked in entries:
            questions += [(language, kind, question, text) for kind, question in zip(KINDS, asked, strict=True)]
    return questions


def recall(root: Path, embedding: object) -> None:
    questions = write_handbook(root)
    bases = {"keyword": _base(root), **({"hybrid": _base(root, embedding)} if embedding else {})}
    found = {}
    for name, base in bases.items():
        base.sync()
        found[name] = [any(text in hit.text for hit in base.search(question, 8)) for *_, question, text in questions]
    passages = sum(file.passages for file in bases["keyword"].status().files)
    print(f"recall at 8: {len(questions)} model-labelled questions, {passages} passages")
    print(f"  {'':<20}" + "".join(f"{name:>16}" for name in bases))
    for group in [*dict.fromkeys(question[:2] for question in questions), ()]:
        rows = [index for index, question in enumerate(questions) if question[: len(group)] == group]
        hits = [sum(each[index] for index in rows) for each in found.values()]
        print(
            f"  {', '.join(group) or 'all':<20}"
            + "".join(f"{n}/{len(rows)} {n / len(rows):.2f}".rjust(16) for n in hits)
        )
    if not embedding:
        print("  For hybrid search, name a model with --embedding.")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.knowledge", description=__doc__)
    parser.add_argument("--only", choices=["speed", "recall"])
    parser.add_argument("--quick", action="store_true", help="few files, to check that the benchmark works")
    parser.add_argument(
        "--embedding",
        type=yaml.safe_load,
        help="the model for recall, as in a base's config: qwen3-embedding:0.6b, or '{provider: onnx, id: /FOLDER}'",
    )
    options = parser.parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as root:
            if options.only != "recall":
                speed(Path(root, "speed"), 20 if options.quick else FILES)
            if options.only != "speed":
                recall(Path(root, "recall"), options.embedding)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
