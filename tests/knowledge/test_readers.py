"""What is found in each kind of document, and the place that is given for it."""

import io
import re
import zipfile
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from knowledge_support import deck, pdf, saved, sources, synced, word, workbook

from runner.knowledge.passages import LONGEST, Section, numbered_place, passages


def best(base, query):
    return base.search(query)[0]


def states(base):
    return {file.path.removeprefix("docs/"): (file.state, file.reason) for file in base.status().files}


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text("ab 字。，.\t", max_size=12), st.integers(1, 200)), max_size=30), st.booleans())
def test_passages_lose_nothing_and_lie_where_they_say(parts, printed):
    lines = [text * times for text, times in parts]
    cut = list(passages(Section(numbered_place("line"), "", list(enumerate(lines, 1)), printed)))
    assert "".join("".join(each.text for each in cut).split()) == "".join("".join(lines).split())
    for each in cut:
        numbers = [int(number) for number in re.findall(r"\d+", each.place)]
        assert each.text in "\n".join(lines[numbers[0] - 1 : numbers[-1]])
        assert each.text.count("\n") == numbers[-1] - numbers[0]
        assert each.text.strip() and len(each.text) <= LONGEST


@pytest.mark.parametrize(
    "sentence", ["这一句话讲的是第{}件事情，没有别的意思。", "This sentence is about thing {}, and no more. "]
)
def test_a_long_paragraph_is_cut_between_sentences(sentence):
    cut = list(passages(Section(numbered_place("line"), pieces=[(1, "".join(map(sentence.format, range(300))))])))
    assert len(cut) > 1 and all(each.text.endswith(("。", ".")) for each in cut)
    assert all(750 < len(each.text) < 900 for each in cut[:-1])


def test_markdown_carries_its_headings_and_table_headers(project):
    rows = "".join(f"| city{n} | {n} |\n" for n in range(150))
    text = (
        "---\ntitle: Rules\n---\n# Travel\n\n## Hotels\n\nBreakfast is included.\n\n"
        "```sh\n# no heading\nbook --late\n```\n"
        f"\nTrains\n------\n\n| City | Fare |\n|---|---|\n{rows}"
    )
    base = synced(project, {"a.md": text})
    assert (best(base, "book late").heading, best(base, "book late").place) == ("Travel > Hotels", "lines 4-13")
    row = best(base, "city149")
    assert row.heading == "Travel > Trains > | City | Fare |"
    assert row.place.endswith("-169")


def test_html_gives_source_lines_and_no_scripts(project):
    page = """<html><head><title>Guide</title><style>p {color: crimson}</style>
<script>var hidden = "<p>scripted</p>"</script></head><body><nav>menu</nav><nav>menu
<h1>Fees</h1>
<p>Parking is <b>fr</b>ee &amp; easy.
<p>Towing is not.
<h2>Prices</h2><table><tr><th>Item<th>Cost
<tr><td><p>Locker<td>12</table>"""
    base = synced(project, {"a.html": page})
    hit = best(base, "free parking")
    assert (hit.heading, hit.place) == ("Guide > Fees", "lines 1-5")
    assert "Parking is free & easy.\n\nTowing" in hit.text
    table = best(base, "locker")
    assert (table.place, table.text) == ("lines 6-7", "Item | Cost\nLocker | 12")
    assert not sources(base, "crimson scripted menu")


@pytest.mark.parametrize(
    ("above", "delimiter", "encoding", "end"),
    [
        ([], ",", "utf-8", "\n"),
        ([], ",", "gbk", "\r\n"),
        ([], "\t", "utf-16", "\r\n"),
        (["sep=;"], ";", "utf-8-sig", "\r"),
        (["价格表,,", ",,"], ",", "utf-8", "\n"),
    ],
)
def test_csv_as_people_save_it_carries_its_header(project, above, delimiter, encoding, end):
    header = delimiter.join(["编号", "名称", "价格"])
    rows = [delimiter.join([str(n), "螺丝" if n < 199 else "扳手", '"1,5"']) for n in range(200)]
    hit = best(synced(project, {"a.csv": end.join([*above, header, *rows, ""]).encode(encoding)}), "扳手")
    assert hit.heading.endswith(header)
    assert hit.text.endswith(rows[-1])
    assert hit.place.endswith(f"-{len(above) + 201}")


def test_code_and_notebooks(project):
    notebook = '{"cells": [{"source": "x"}, {"source": ["plot(loss)"], "outputs": [{"data": {"image/png": "blob"}}]}]}'
    base = synced(project, {"a.ts": b"\n\nfunction parseInvoice(raw_total) {\n}\n", "b.ipynb": notebook})
    for query in ("parseInvoice", "parsing invoices", "raw_total"):
        assert sources(base, query) == ["docs/a.ts, lines 3-4"]
    assert sources(base, "loss") == ["docs/b.ipynb, cell 2"]
    assert not sources(base, "blob")


def test_word_reads_tracked_changes_controls_and_merged_cells(project):
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    document = word("# 制度", "", "## 住宿", "The limit is ", [["部门", "城市"], ["研发", "北京"], ["", "上海"]])
    limit, w = document.paragraphs[-1]._p, nsdecls("w")
    limit.append(parse_xml(f"<w:del {w}><w:r><w:delText>five</w:delText></w:r></w:del>"))
    limit.append(parse_xml(f"<w:ins {w}><w:r><w:t>six</w:t></w:r></w:ins>"))
    limit.addnext(parse_xml(f"<w:sdt {w}><w:sdtContent><w:p><w:r><w:t>Signed</w:t></w:r></w:p></w:sdtContent></w:sdt>"))
    document.tables[0].cell(1, 0).merge(document.tables[0].cell(2, 0))
    document.sections[0].header.paragraphs[0].text = "Confidential"
    base = synced(project, {"a.docx": saved(document)})
    hit = best(base, "limit")
    assert (hit.place, hit.heading) == ('paragraphs 1-4 under "住宿"', "制度 > 住宿")
    assert hit.text.endswith("The limit is six\nSigned")
    table = best(base, "上海")
    assert (table.place, table.text) == ('table 1, rows 1-3 under "住宿"', "部门 | 城市\n研发 | 北京\n研发 | 上海")
    assert sources(base, "confidential") == ["docs/a.docx, page header"]


def test_a_sheet_shows_values_as_its_reader_knows_them(project):
    rows = [[None, "Budget"], [], [None, "Team", "Due", "Share", "Code", "Sum"]]
    rows += [[None, "Vision", datetime(2026, 3, 1), 0.155, 42, 0.1 + 0.2], [None, None, None, 0.07, 7, "=F4*2"]]
    book = workbook(Empty=[], Plan=rows, Long=[["Part", "Stock"], *([f"part{n}", n] for n in range(300))])
    sheet = book["Plan"]
    sheet.merge_cells("B4:B5")
    sheet["D4"].number_format = sheet["D5"].number_format = "0%"
    sheet["E4"].number_format = "00000"
    base = synced(project, {"a.xlsx": saved(book)})
    hit = best(base, "vision")
    assert hit.place == 'sheet "Plan", cells B1:F5'
    assert hit.heading == "Plan > Budget > Team | Due | Share | Code | Sum"
    assert hit.text.splitlines()[2:] == ["Vision | 2026-03-01 | 15.5% | 00042 | 0.3", "Vision |  | 7% | 7 | =F4*2"]
    late = best(base, "part200")
    numbers = [int(number) for number in re.findall(r"part(\d+)", late.text)]
    assert late.place == f'sheet "Long", cells A{numbers[0] + 2}:B{numbers[-1] + 2}'
    assert late.heading == "Long > Part | Stock"


def test_slides_give_groups_tables_charts_and_notes(project):
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE

    presentation = deck(("Welcome", ""), ("Sales", "Up again"))
    slide, box = presentation.slides[1], (0, 0, 900_000, 900_000)
    slide.shapes.add_group_shape().shapes.add_textbox(*box).text = "grouped remark"
    slide.shapes.add_table(2, 2, *box).table.cell(1, 0).text = "tabled"
    figures = CategoryChartData()
    figures.categories = ["North", "South"]
    figures.add_series("2026", [3, 4])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, *box, figures)
    slide.notes_slide.notes_text_frame.text = "whisper this"
    base = synced(project, {"a.pptx": saved(presentation)})
    assert sources(base, "welcome") == ["docs/a.pptx, slide 1"]
    assert sources(base, "grouped") == sources(base, "tabled") == ["docs/a.pptx, slide 2"]
    assert best(base, "south").text == "chart | 2026\nNorth | 3\nSouth | 4"
    assert (best(base, "whisper").place, best(base, "whisper").heading) == ("slide 2, notes", "Sales")


def test_a_pdf_word_is_found_across_a_line_end_and_blank_pages_are_named(project):
    base = synced(project, {"a.pdf": pdf("销售报告", "", "每月可以报\n销一次")})
    assert sources(base, "报销")[0] == "docs/a.pdf, page 3"
    assert states(base)["a.pdf"] == ("ready", "1 of 3 pages have no text, and may be scans: page 2.")


def test_a_pdf_bookmark_heads_what_follows_its_line(project):
    base = synced(project, {"a.pdf": pdf("Preface\nThanks\nRepairs\nUnplug it", "Dry it", bookmark=("Repairs", 1))})
    found = [(best(base, word).heading, best(base, word).place) for word in ("thanks", "unplug", "dry")]
    assert found == [("", "page 1"), ("Repairs", "page 1"), ("Repairs", "page 2")]


def test_each_bad_file_gets_a_reason_and_stops_nothing(project):
    whole, bomb = saved(word("Text")), io.BytesIO()
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", "x")
        archive.infolist()[0].file_size = 2**31 - 1
    expected = {
        "cut.docx": (whole[: len(whole) // 2], "failed", "damaged"),
        "renamed.xlsx": (whole, "failed", "no .xlsx file"),
        "page.pdf": (b"<html>Not found</html>", "failed", "damaged"),
        "locked.pptx": (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600), "failed", "password"),
        "scan.pdf": (pdf("", ""), "failed", "OCR"),
        "bomb.docx": (bomb.getvalue(), "failed", "unpacks to over the limit"),
        "huge.txt": (b"x", "failed", "over the limit"),
        "~$open.docx": (b"\x05owner", "skipped", "lock file"),
        "old.doc": (b"x", "skipped", "Save it as .docx"),
        "photo.PNG": (b"x", "skipped", "pictures"),
        "weights.bin": (bytes(range(256)) + b"\0", "skipped", "not a text file"),
        "empty.md": (b"", "skipped", "empty"),
        "blank.docx": (saved(word("")), "skipped", "no text"),
        "good.TXT": (b"fine words", "ready", ""),
    }
    for name, (content, *_) in expected.items():
        project.write(f"docs/{name}", content)
    with (project.root / "docs/huge.txt").open("r+b") as file:
        file.truncate(2**30)
    base = synced(project, {})
    for name, (state, reason) in states(base).items():
        assert state == expected[name][1] and expected[name][2] in reason, (name, reason)
    assert states(base).keys() == expected.keys()
    assert sources(base, "fine") == ["docs/good.TXT, line 1"]


def test_a_whole_clause_in_heading_style_is_kept_above_a_table(project):
    document = word("# " + "很长的条款" * 30 + "独角兽", [["城市", "标准"], ["北京", "600"]])
    assert best(synced(project, {"a.docx": saved(document)}), "独角兽").text.endswith("独角兽")
