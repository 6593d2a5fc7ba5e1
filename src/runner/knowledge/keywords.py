"""Keyword search, ranked by BM25."""

from runner.knowledge.index import Index
from runner.knowledge.terms import asked

# Scoring costs time for each passage that a term is in. Past this many in all, the commonest terms are left out.
POSTINGS = 24_000
MOST_TERMS = 96
_COUNT = "SELECT count(*) FROM (SELECT 1 FROM terms WHERE terms MATCH ? LIMIT ?)"
_BEST = """
SELECT key FROM (SELECT rowid, bm25(terms) AS score FROM terms WHERE terms MATCH ? ORDER BY score LIMIT ?) AS best
JOIN passages ON id = best.rowid ORDER BY score, path, id
"""


def by_keywords(index: Index, query: str, count: int) -> list[int]:
    """The keys of the best passages, best first."""
    terms = [f'"{term}"' for term in asked(query)]
    # A long message has its question at one end or the other.
    terms = terms if len(terms) <= MOST_TERMS else terms[: MOST_TERMS // 2] + terms[-MOST_TERMS // 2 :]
    spread = {term: index.db.execute(_COUNT, [term, POSTINGS]).fetchone()[0] for term in terms}
    used: list[str] = []
    postings = 0
    for term in sorted(filter(spread.get, terms), key=spread.__getitem__):
        postings += spread[term]
        if used and postings > POSTINGS:
            break
        used.append(term)
    if not used:
        return []
    return list(dict.fromkeys(key for (key,) in index.db.execute(_BEST, [" OR ".join(used), count])))
