"""Keyword search, ranked by BM25.

Scoring costs time for each passage that a term is in. So in a large base the rarer terms find the candidates, commoner
ones only add to the candidates' scores, and the commonest, which BM25 gives next to no weight, are left out.
"""

import json

from runner.knowledge.index import Index
from runner.knowledge.terms import query_terms

# How many passages the rare terms may be in together, and the common ones, which cost an eighth as much.
MAX_RARE_MATCHES, MAX_COMMON_MATCHES = 16_000, 60_000
CANDIDATES = 1_000
SAMPLE_SIZE = 2_000
MAX_TERMS = 64
_MATCHES = "FROM terms WHERE terms MATCH ?"


def keyword_search(index: Index, query: str, count: int) -> list[int]:
    """Return the keys of the best passages, best first."""
    db = index.db
    rare, common = _split_by_rarity(index, query)
    if not rare:
        return []
    scored = f"SELECT rowid, bm25(terms) {_MATCHES}"
    top = f"SELECT * FROM ({scored} LIMIT ?) ORDER BY 2 LIMIT ?"
    scores = dict(db.execute(top, [rare, 2 * MAX_RARE_MATCHES, CANDIDATES]))
    among = "IN (SELECT value FROM json_each(?))"
    if common:
        # The + keeps SQLite from searching anew for each candidate.
        for number, score in db.execute(f"{scored} AND +rowid {among}", [common, json.dumps([*scores])]):
            scores[number] += score
    best = sorted(scores, key=scores.__getitem__)[: 2 * count]
    rows = db.execute(f"SELECT id, key FROM passages WHERE id {among} ORDER BY path, id", [json.dumps(best)])
    return list(dict.fromkeys(key for _, key in sorted(rows, key=lambda row: scores[row[0]])))[:count]


def _split_by_rarity(index: Index, query: str) -> tuple[str, str]:
    """Return two FTS5 queries: the rare terms that find candidates, and the common ones that add to scores."""
    terms = [f'"{term}"' for term in query_terms(query)]
    if len(terms) > MAX_TERMS:  # a long message has its question at one end or the other
        terms = terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]
    # Of the terms that fill the sample, the rarer is the one that takes more passages to fill it.
    sample = f"SELECT count(*), -max(rowid) FROM (SELECT rowid {_MATCHES} LIMIT {SAMPLE_SIZE})"
    sampled = {term: index.db.execute(sample, [term]).fetchone() for term in terms}
    rare: list[str] = []
    common: list[str] = []
    total = 0
    for term in sorted((term for term in terms if sampled[term][0]), key=sampled.__getitem__):
        (frequency, _) = sampled[term]
        if frequency == SAMPLE_SIZE:
            (frequency,) = index.db.execute(f"SELECT count(*) {_MATCHES}", [term]).fetchone()
        total += frequency
        if rare and total > MAX_RARE_MATCHES + MAX_COMMON_MATCHES:
            break
        (common if rare and total > MAX_RARE_MATCHES else rare).append(term)
    return " OR ".join(rare), " OR ".join(common)
