"""comparison.html in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.slow

PHONE = {"width": 375, "height": 667}
IN_VIEW = """cell => {
    const box = cell.getBoundingClientRect();
    return cell.contains(document.elementFromPoint(box.left + 8, box.top + 8));
}"""


def test_filters_reasons_and_names_work_on_a_phone_without_scripts(project):
    task = {"for_each": "range(50) | list", "prompt": "{{ item }}", "plugins": "none"}
    task["scores"] = {"right": {"match": "1", "as": "number"}}
    steps = [{"when": "item < 3 or item >= 45 and inputs.arm == 7", "text": "It is 2."}, {"text": "1"}]
    project.pipeline({"a": task}, {"a": steps}, inputs={"arm": 0})
    first = project.demo("-m", "inputs.arm=range(8)")[0]
    html = (Path(first["dir"]).with_name(first["sweep"]) / "comparison.html").read_text()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(viewport=PHONE)
        asked = []
        page.on("request", asked.append)
        page.set_content('<iframe sandbox style="position: fixed; inset: 0; width: 100%; height: 100%; border: 0">')
        page.eval_on_selector("iframe", "(frame, html) => frame.srcdoc = html", html)
        frame = page.frame_locator("iframe")
        rows = frame.locator(".results tbody tr:visible")
        for label, wanted in (("Flips 5", range(45, 50)), ("Failures 8", [*range(45, 50), 0, 1, 2])):
            frame.get_by_text(label).click()
            assert rows.locator("td:first-child").all_inner_texts() == [f"a/{n}" for n in wanted]
        assert "expected" in rows.first.locator("td").last.inner_text()
        frame.get_by_text("All 50").click()
        assert rows.count() == 50
        frame.locator(".scroll:has(.results)").evaluate("box => { box.scrollIntoView(); box.scrollTo(1e6, 1e6) }")
        assert frame.locator(".results th").last.evaluate(IN_VIEW) and rows.last.locator("td").first.evaluate(IN_VIEW)
        assert frame.locator("html").evaluate("root => root.scrollWidth") <= PHONE["width"] and not asked
