"""Takes docs/images/perfetto.png in the real Perfetto UI: python -m docs.make_screenshot"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from gpnpu_perf import simulate, write_trace
from tests.support.perfetto_ui import Viewer, launched_browser, open_command, served_ui

PICTURE = Path(__file__).parent / "images" / "perfetto.png"
WINDOW, SELECTED = "364k:484k", "load head.weights"


def main():
    with tempfile.TemporaryDirectory() as folder, launched_browser() as browser, served_ui() as ui:
        trace = Path(folder) / "trace.pb"
        write_trace(simulate("mobilenet_v2"), trace)
        with open_command(trace, "--ui", ui, "--no-browser", "--window", WINDOW) as (_, link):
            viewer = Viewer(browser, ui, link, size=(1400, 1200))
        viewer.lanes()
        viewer.select(SELECTED)
        viewer.page.keyboard.press("ControlOrMeta+B")  # hides the sidebar
        viewer.page.wait_for_timeout(5000)  # the canvas gives no sign of being finished
        lanes = viewer.frame.locator(".pf-track").last.bounding_box()
        shot = viewer.page.screenshot(
            clip={"x": 0, "y": 0, "width": 1400, "height": lanes["y"] + lanes["height"]}
        )
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
