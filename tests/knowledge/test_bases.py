"""Syncing and searching, by keywords and with an embedding model."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from inprocess import cli
from knowledge_support import EmbeddingServer, base_of, sources, synced

from runner.errors import UserError

RULES = {"stay.txt": "A hotel may cost 600 a night.", "pay.txt": "工资每月十日发放。", "pets.txt": "One dog a floor."}


@pytest.fixture
def embedder():
    with EmbeddingServer() as server:
        yield server
        server.shutdown()


def ollama(server, **keys):
    return {"id": "tiny", "base_url": server.url, **keys}


def paths(base):
    return {file.path: file.state for file in base.status().files}


@pytest.mark.parametrize(
    ("typed", "printed"), [("班长", "班⻓"), ("人民", "⼈⺠"), ("账户", "账⼾"), ("葛城", "葛\U000e0100城")]
)
def test_a_character_finds_the_radical_that_a_pdf_put_in_its_place(project, typed, printed):
    base = synced(project, {"a.txt": f"{printed}。", "b.txt": f"{typed[0]}，{typed[0]}，{typed[1]}。"})
    assert sources(base, typed)[0] == sources(base, printed)[0] == "docs/a.txt, line 1"


def test_an_index_that_was_read_in_an_earlier_way_is_read_again_and_keeps_its_vectors(project, embedder, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("runner.knowledge.index.PARSER_VERSION", None)
        earlier.setattr("runner.knowledge.terms.TO_IDEOGRAPH", {})
        base = synced(project, {"a.txt": "班⻓", **RULES}, embedding=ollama(embedder))
    assert base.sync()["embedded"] == 0
    project.write("docs/pay.txt", "none")
    base = base_of(project)
    base.sync()
    assert sources(base, "长") == ["docs/a.txt, line 1"] and not sources(base, "工资")


def test_chinese_and_english_need_no_setup(project):
    files = {
        "a.txt": "差旅费的报销须在三十天内完成。",
        "b.txt": "销售部的报告已经提交，猫也在场。",
        "c.txt": "Reimbursing ＧＰＵ rentals costs 12,500 at the café.",
        "d.txt": "7,450,\x1b[32mpassed",
        "年度预算.txt": "none yet",
    }
    base = synced(project, files)
    expected = {
        "报销": "a",
        "请问怎么报销？": "a",
        "猫": "b",
        "reimbursed": "c",
        "租gpu": "c",
        "12500": "c",
        "cafe": "c",
    }
    for query, name in {**expected, "预算": "年度预算", "12,500": "c", "450": "d", "passed": "d"}.items():
        assert sources(base, query)[0] == f"docs/{name}.txt, line 1", query
    assert not sources(base, "What is the weather?")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(['"', "*", "(", " NEAR(", " AND ", " NOT ", "body:", "^", "\0", "\ud800"]) | st.text()))
def test_no_query_is_search_syntax(project, parts):
    assert "docs/stay.txt, line 1" in sources(synced(project, RULES), "hotel " + "".join(parts))


def test_common_words_still_rank_in_a_base_too_large_to_score_whole(project, monkeypatch):
    monkeypatch.setattr("runner.knowledge.keywords.MAX_RARE_MATCHES", 10)
    files = {f"{word}{n}.txt": f"{word} number {n}" for word in ("budget", "travel") for n in range(9)}
    base = synced(project, {**files, "z.txt": "the budget for travel, in a longer text"})
    assert sources(base, "travel budget")[0] == "docs/z.txt, line 1"


def test_sync_follows_edits_and_deletions(project):
    base = synced(project, RULES)
    version = base.version()
    (project.root / "docs/pay.txt").touch()
    assert not base.sync().total() and base.version() == version
    stay = project.root / "docs/stay.txt"
    before = stay.stat()
    stay.write_text(RULES["stay.txt"].replace("hotel", "motel"))
    os.utime(stay, ns=(before.st_atime_ns, before.st_mtime_ns))
    (project.root / "docs/pets.txt").unlink()
    project.write("docs/new/cats.txt", "Two cats.")
    assert base.sync() == {"changed": 1, "removed": 1, "new": 1}
    assert not sources(base, "hotel dog")
    assert sorted(sources(base, "motel cat")) == ["docs/new/cats.txt, line 1", "docs/stay.txt, line 1"]
    assert base.version() != version
    stay.write_bytes(b"\0\1\2")
    base.sync()
    assert paths(base)["docs/stay.txt"] == "failed" and not sources(base, "motel")


def test_a_missing_folder_is_an_error_and_wipes_nothing(project):
    base = synced(project, RULES)
    (project.root / "docs").rename(project.root / "doc")
    with pytest.raises(UserError, match=r"unknown folder 'docs'\. Did you mean 'doc'"):
        base.sync()
    assert sources(base, "hotel")


def test_sources_are_folders_files_and_patterns(project):
    for name in ("a.md", "b.TXT", "c.csv", "deep/d.md", "drafts/e.md", "[2026] x/f.txt", ".hidden/g.md"):
        project.write(f"docs/{name}", name)

    def found(*written, **keys):
        return sorted(path.removeprefix("docs/") for path in paths(synced(project, {}, sources=written, **keys)))

    assert found("docs/*.{md,txt}") == ["a.md", "b.TXT"]
    assert found("./docs/**/*.md", exclude="drafts/") == ["a.md", "deep/d.md"]
    assert found("docs\\[2026] x\\*.txt", f"{project.root}/docs/c.csv") == ["[2026] x/f.txt", "c.csv"]
    assert found("docs/", exclude=["*.md", "docs/*.txt"]) == ["[2026] x/f.txt", "c.csv"]


def test_secrets_records_and_links_are_never_indexed(project, tmp_path):
    project.write(".env", "MY_API_KEY=sk-0123456789secret\n")
    project.write("sessions/old.txt", "private record")
    (tmp_path / "outside.txt").write_text("private outside")
    project.write("docs/setup.txt", "the key is sk-0123456789secret")
    (project.root / "docs/link.txt").symlink_to(tmp_path / "outside.txt")
    base = synced(project, {}, sources=".")
    assert paths(base) == {"conf/config.yaml": "ready", "docs/link.txt": "skipped", "docs/setup.txt": "ready"}
    assert [hit.text for hit in base.search("key private")] == ["the key is [redacted]"]
    with pytest.raises(UserError, match="never indexed"):
        base_of(project, sources=".env").sync()
    assert sources(synced(project, {}, sources=["docs", "docs/link.txt"]), "outside") == ["docs/link.txt, line 1"]


def test_documents_of_a_time_range(project):
    now, day = datetime.now(UTC), timedelta(days=1)
    for name in ("old.txt", "fresh.txt"):
        project.write(f"docs/{name}", f"text of {name}")
    os.utime(project.root / "docs/old.txt", (0, (now - 3 * day).timestamp()))
    base = base_of(project)
    assert [(d.path, d.text) for d in base.documents(now - day, now + day)] == [("docs/fresh.txt", "text of fresh.txt")]
    time.sleep(0.05)  # file times move in steps
    shutil.copy2(project.root / "docs/old.txt", project.root / "docs/copied.txt")
    (project.root / "docs/old.txt").touch()
    assert [each.path for each in base.documents(now - day, now + day)] == ["docs/fresh.txt", "docs/copied.txt"]


def test_syncs_at_once_do_the_work_once(project, embedder):
    for number in range(40):
        project.write(f"docs/{number}.txt", f"note {number}")
    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(lambda _: base_of(project, embedding=ollama(embedder)).sync(), range(3)))
    assert sorted(each["new"] for each in counts) == [0, 0, 40]
    assert len(embedder.texts) == 40


@pytest.mark.parametrize(("provider", "path"), [("ollama", "/api/embed"), ("openai", "/v1/embeddings")])
def test_hybrid_search_finds_meanings_and_exact_words(project, embedder, provider, path):
    project.write(".env", "EMBED_KEY=secret-0123456789\n")
    model = {"provider": provider, "id": "qwen3-embedding:0.6b", "base_url": f"{embedder.url}/v1/"}
    filler = {f"{number}.txt": f"ticket T{number}" for number in range(20)}
    base = synced(project, RULES | filler, embedding={**model, "api_key_env": "EMBED_KEY"})
    assert sources(base, "住宿")[0] == "docs/stay.txt, line 1"
    assert sources(base, "wages")[0] == "docs/pay.txt, line 1"
    assert sources(base, "T17")[0] == "docs/17.txt, line 1"
    sent, headers, body = embedder.requests[-1]
    assert (sent, headers["Authorization"], body["model"]) == (path, "Bearer secret-0123456789", model["id"])
    assert body["input"][0].startswith("Instruct: ") and RULES["stay.txt"] in embedder.texts


def test_only_new_text_is_embedded_until_the_model_changes(project, embedder):
    base = synced(project, RULES, embedding=ollama(embedder))
    assert sources(base, "puppy")[0] == "docs/pets.txt, line 1"
    (project.root / "docs/pets.txt").rename(project.root / "docs/animals.txt")
    project.write("docs/stay.txt", "No lodging is paid.")
    assert base.sync()["embedded"] == 1
    assert base.search("住宿")[0].text == "No lodging is paid."
    other = base_of(project, embedding=ollama(embedder, id="other"))
    assert +other.sync() == {"embedded": 3}
    assert not base.sync().total() and base.version() != other.version()
    version, embedder.reversed = base.version(), True
    assert base.sync()["embedded"] == 3 and base.version() != version
    assert sources(base, "puppy")[0] == "docs/animals.txt, line 1"


def test_a_sync_that_broke_off_goes_on_where_it_stopped(project, embedder):
    embedder.fault = lambda texts: (500, {"error": "out of memory"}) if len(embedder.texts) > 2 else None
    with pytest.raises(UserError, match=r"500.*out of memory"):
        synced(project, RULES, embedding=ollama(embedder, batch=1))
    base = base_of(project, embedding=ollama(embedder))
    assert base.status().unembedded == 1
    busy = [(429, {})]
    embedder.fault = lambda texts: busy.pop() if busy else None
    assert base.sync()["embedded"] == 1


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((404, {"error": "model not found"}), "ollama pull tiny"),
        ((401, {}), "api_key_env"),
        ((200, "<html>"), "gave no embeddings"),
        ((200, {"embeddings": []}), "one vector for each text"),
        ((200, {"embeddings": [[0, 0]]}), "one vector for each text"),
        ((200, {"embeddings": [[1, 2]]}), "model has changed"),
    ],
)
def test_a_faulty_server_is_an_error_and_never_a_fallback(project, embedder, fault, said):
    base = synced(project, RULES, embedding=ollama(embedder))
    embedder.fault = lambda texts: fault
    with pytest.raises(UserError, match=said):
        base.search("hotel")


def test_the_kb_verb(project):
    project.write("conf/knowledge/资料.yaml", {"sources": ["docs"]})
    for name, content in {**RULES, "bad.pdf": "x", "odd.txt": "x=3 \x1b[2J"}.items():
        project.write(f"docs/{name}", content)
    out = cli(project, "kb", "sync", "资料").out
    assert "资料: 4 ready, 0 skipped, 1 failed, 4 passages (5 new)\n  failed: docs/bad.pdf: it is damaged" in out
    assert "docs/stay.txt" in cli(project, "kb", "status", "资料").out
    assert cli(project, "kb", "search", "资料", "x=3").out == "1. docs/odd.txt, line 1\n   x=3 [2J\n\n"
    next(project.root.glob("outputs/.store/knowledge/*/*.db")).write_text("no database" * 100)
    assert "kb sync 资料 --rebuild" in cli(project, "kb", "status", code=2).err
    cli(project, "kb", "sync", "--rebuild")
    assert cli(project, "kb", "search", "资料", "工资", "--json").json[0]["source"] == "docs/pay.txt, line 1"


def test_the_kb_verb_names_what_is_wrong(project):
    assert "conf/knowledge/NAME.yaml" in cli(project, "kb", "sync", code=2).err
    assert "conf/project/NAME.yaml" in cli(project, "kb", "sync", "knowledge=docs", code=2).err
    project.write("docs/a.txt", "words")
    project.write("conf/knowledge/docs.yaml", {"sources": "docs", "embedding": {"provider": "openai", "id": "x"}})
    assert "Did you mean 'docs'" in cli(project, "kb", "sync", "dosc", code=2).err
    assert "conf/knowledge/docs.yaml: knowledge.docs.embedding: " in cli(project, "kb", "sync", code=2).err
    assert "kb search NAME QUERY" in cli(project, "kb", "search", "docs", code=2).err
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        down = f"knowledge.docs.embedding.base_url=http://127.0.0.1:{unanswered.getsockname()[1]}"
        assert "does not answer" in cli(project, "kb", "search", "docs", "words", down, code=2).err
    assert "docs/a.txt" in cli(project, "kb", "search", "docs", "words", "knowledge.docs.embedding=null").out


@pytest.mark.slow
def test_a_real_onnx_model_finds_what_keywords_miss(project):
    files = {**RULES, "fire.txt": "When the alarm rings, leave by the stairs. " * 60}
    try:
        base = synced(project, files, embedding={"provider": "onnx", "id": "Xenova/all-MiniLM-L6-v2"})
    except UserError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    question = "Can I bring my puppy?"
    assert sources(base, question)[0] == "docs/pets.txt, line 1"
    assert not sources(synced(project, {}), question)


@pytest.mark.slow
def test_the_benchmark_runs_and_keyword_recall_holds():
    command = [sys.executable, "-m", "benchmarks.knowledge", "--quick"]
    out = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    assert "400 passages" in out and "hybrid search:" in out
    assert re.findall(r"same words +(\S+)", out) == ["36/36", "36/36"]
