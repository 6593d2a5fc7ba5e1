"""Documents for tests to search, and an embedding server."""

import io
import json
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from runner.knowledge.base import Base
from runner.project_dir import ProjectDir
from runner.spec.knowledge import KnowledgeBase


def saved(document):
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def word(*blocks):
    """`# Text` is a heading, and a list of rows is a table."""
    import docx

    document = docx.Document()
    for block in blocks:
        if isinstance(block, list):
            table = document.add_table(len(block), len(block[0]))
            for row, texts in zip(table.rows, block, strict=True):
                for cell, text in zip(row.cells, texts, strict=True):
                    cell.text = text
        elif block.startswith("#"):
            document.add_heading(block.lstrip("# "), block.count("#"))
        else:
            document.add_paragraph(block)
    return document


def workbook(**sheets):
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def deck(*slides):
    import pptx

    presentation = pptx.Presentation()
    for title, body in slides:
        slide = presentation.slides.add_slide(presentation.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
    return presentation


def pdf(*pages, bookmark=None):
    """In a standard Chinese font, which needs no font file. A page with no text has a grey box, as a scan does."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(f'{4 + 2 * n} 0 R' for n in range(len(pages)))}]>>",
        "<</Type/Font/Subtype/Type0/BaseFont/STSong-Light/Encoding/UniGB-UCS2-H/DescendantFonts[<</Type/Font"
        "/Subtype/CIDFontType0/BaseFont/STSong-Light/CIDSystemInfo<</Registry(Adobe)/Ordering(GB1)/Supplement 4>>>>]>>",
    ]
    for text in pages:
        lines = " ".join(f"<{line.encode('utf-16-be').hex()}> Tj T*" for line in text.splitlines())
        content = f"BT /F 6 Tf 9 TL 20 800 Td {lines} ET" if text else "0.5 g 20 20 500 800 re f"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(content)}>>\nstream\n{content}\nendstream",
        ]
    if bookmark:  # its title, and the number of its page
        first = f"{len(objects) + 1} 0 R"
        objects.append(f"<</Title({bookmark[0]})/Dest[{2 + 2 * bookmark[1]} 0 R/Fit]>>")
        objects[0] = f"<</Type/Catalog/Pages 2 0 R/Outlines<</First {first}/Last {first}>>>>"
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def base_of(project, **keys):
    return Base(ProjectDir.open(project.root), "docs", KnowledgeBase.model_validate({"sources": "docs", **keys}))


def synced(project, files, **keys):
    for name, content in files.items():
        project.write(f"docs/{name}", content)
    base = base_of(project, **keys)
    base.sync()
    return base


def sources(base, query):
    return [hit.source for hit in base.search(query)]


class EmbeddingServer(ThreadingHTTPServer):
    """Speaks as Ollama and OpenAI do. Its model knows that the words of each of MEANINGS mean the same."""

    MEANINGS = (("hotel", "lodging", "住宿"), ("dog", "puppy", "小狗"), ("salary", "wages", "工资"))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # (path, headers, body) of each request.
        self.requests = []
        # A function of the texts that may give (status, body) in place of their vectors.
        self.fault = lambda texts: None
        self.reversed = False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def texts(self):
        return [text for *_, body in self.requests for text in body["input"] if "same model" not in text]

    def vector(self, text):
        meanings = [5.0 * any(word in text.lower() for word in words) for words in self.MEANINGS]
        vector = [*meanings, 1.0, zlib.crc32(text.encode()) % 100 / 1000]
        return vector[::-1] if self.reversed else vector


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, dict(self.headers), body))
        vectors = [self.server.vector(text) for text in body["input"]]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        answers = {"/api/embed": (200, {"embeddings": vectors}), "/v1/embeddings": (200, {"data": data[::-1]})}
        status, answer = self.server.fault(body["input"]) or answers.get(self.path, (404, {}))
        with suppress(ConnectionError):  # the client may have been stopped
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
