"""Keyword search, ranked by BM25.

Scoring costs time for each passage that a term is in. So in a large base the rarer terms find the candidates, commoner
ones only add to the candidates' scores, and the commonest, which BM25 gives next to no weight, are left out.
"""

import json

from runner.knowledge.index import Index
from runner.knowledge.terms import asked

# How many passages the finding terms may be in together, and those that add to scores, which cost an eighth as much.
FINDING, ADDING = 16_000, 60_000
CANDIDATES = 1_000
SAMPLE = 2_000
MAX_TERMS = 64
_MATCHES = "FROM terms WHERE terms MATCH ?"


def by_keywords(index: Index, query: str, count: int) -> list[int]:
    """Return the keys of the best passages, best first."""
    db = index.db
    finding, adding = _by_rarity(index, query)
    if not finding:
        return []
    scored = f"SELECT rowid, bm25(terms) {_MATCHES}"
    scores = dict(
        db.execute(f"SELECT * FROM ({scored} LIMIT ?) ORDER BY 2 LIMIT ?", [finding, 2 * FINDING, CANDIDATES])
    )
    among = "IN (SELECT value FROM json_each(?))"
    if adding:
        # The + keeps SQLite from searching anew for each candidate.
        for number, score in db.execute(f"{scored} AND +rowid {among}", [adding, json.dumps([*scores])]):
            scores[number] += score
    best = sorted(scores, key=scores.__getitem__)[: 2 * count]
    rows = db.execute(f"SELECT id, key FROM passages WHERE id {among} ORDER BY path, id", [json.dumps(best)])
    return list(dict.fromkeys(key for _, key in sorted(rows, key=lambda row: scores[row[0]])))[:count]


def _by_rarity(index: Index, query: str) -> tuple[str, str]:
    """Return two FTS5 queries: the rare terms that find candidates, and those that only add to scores."""
    terms = [f'"{term}"' for term in asked(query)]
    if len(terms) > MAX_TERMS:  # a long message has its question at one end or the other
        terms = terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]
    # Of the terms that fill the sample, the rarer is the one that takes more passages to fill it.
    sample = f"SELECT count(*), -max(rowid) FROM (SELECT rowid {_MATCHES} LIMIT {SAMPLE})"
    sampled = {term: index.db.execute(sample, [term]).fetchone() for term in terms}
    finding: list[str] = []
    adding: list[str] = []
    total = 0
    for term in sorted((term for term in terms if sampled[term][0]), key=sampled.__getitem__):
        (spread, _) = sampled[term]
        if spread == SAMPLE:
            (spread,) = index.db.execute(f"SELECT count(*) {_MATCHES}", [term]).fetchone()
        total += spread
        if finding and total > FINDING + ADDING:
            break
        (adding if finding and total > FINDING else finding).append(term)
    return " OR ".join(finding), " OR ".join(adding)
