"""Times the studio's sliders in Chromium: python benchmarks/studio.py MODEL"""

import shutil
import sys
import time
from statistics import median

import psutil
from playwright.sync_api import Page, sync_playwright

from sgan_lightning.studio import launch

POSITIONS = [tenths / 10 for tenths in range(-9, 10, 2)]  # all new, so that none is cached
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Sets a slider, and gives the milliseconds until the frame that shows its picture.
MOVE = """async (slider, value) => {
    const source = () => document.querySelector("#picture img").src;
    const before = source(), start = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input", {bubbles: true}));
    await new Promise(resolve => new MutationObserver((_, observer) => {
        if (source() !== before) resolve(observer.disconnect());
    }).observe(document.querySelector("#picture"), {subtree: true, childList: true, attributes: true}));
    await document.querySelector("#picture img").decode();
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
THUMBNAIL = "document.querySelector('#seeds img').src"


def cpu_seconds(browser: list[psutil.Process]) -> tuple[float, float]:
    """Of the server, and of the browser's processes."""
    return time.process_time(), sum(sum(each.cpu_times()[:2]) for each in browser)


def time_slider(page: Page, tab: str) -> None:
    page.get_by_role("tab", name=tab).click()
    slider, rows = page.locator(f"#{tab.lower()} input[type=range]:visible").first, []
    processes = [each for each in psutil.Process().children(recursive=True) if "chrom" in each.name()]
    for position in POSITIONS:
        thumbnail, (server, browser) = page.evaluate(THUMBNAIL), cpu_seconds(processes)
        wall = slider.evaluate(MOVE, position)
        server_after, browser_after = cpu_seconds(processes)
        rows.append((wall, 1000 * (server_after - server), 1000 * (browser_after - browser)))
        if tab == "Browse":
            page.wait_for_function(f"before => {THUMBNAIL} !== before", arg=thumbnail, polling=200)
    wall, server, browser = map(median, zip(*rows, strict=True))
    totals = [row[1] + row[2] for row in rows]
    print(
        f"{tab}: median {wall:.0f} ms by the clock; CPU {median(totals):.0f} ms "
        f"(server {server:.0f}, browser {browser:.0f}), at most {max(totals):.0f}"
    )


if __name__ == "__main__":
    with launch(sys.argv[1], port=0) as studio, sync_playwright() as tools:
        page = tools.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()
        page.set_default_timeout(300_000)
        page.goto(studio.url)
        page.wait_for_selector("#seeds img")
        time_slider(page, "Browse")
        time_slider(page, "Edit")
