"""Draws the figures that gpu_peers.py saved as a bar chart, in one SVG file that needs nothing else.

Usage: python tools/peers/chart.py FIGURES.json CHART.svg
"""

import argparse
import json
import math
from html import escape
from pathlib import Path

from gpu_cases import COMPILED, GRAPH, OURS, TESTS, TRANSFORMERS, Record

ENGINES = [*OURS, COMPILED, GRAPH, TRANSFORMERS]
MODEL_NAMES = {"gpt2": "GPT-2", "gpt2-xl": "GPT-2 XL"}
MARGIN, LABEL_WIDTH, BAR_WIDTH, VALUE_WIDTH = 18, 188, 160, 80
HEADER_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 64, 22, 15
PANEL_WIDTH, PANEL_HEIGHT = LABEL_WIDTH + BAR_WIDTH + VALUE_WIDTH, ROW_HEIGHT * (len(ENGINES) + 2)

# The chart brings its own background, since a page's theme need not be the one that the browser prefers.
STYLE = """
text { font-family: system-ui, "Segoe UI", Helvetica, Arial, sans-serif; font-size: 12px; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .strong { font-weight: 600 } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def markup(content: str) -> str:
    """XML has no way to write most control characters."""
    return escape("".join(character if character.isprintable() else " " for character in content))


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{markup(content)}</text>'


def panel(left: int, top: int, title: str, rates: dict[str, float]) -> list[str]:
    """Bars start at zero, and each panel has its own scale."""
    start = left + LABEL_WIDTH
    elements = [text(start, top + 12, title, "strong")]
    for index, engine in enumerate(ENGINES):
        y, style = top + ROW_HEIGHT * (index + 1), "strong" if engine in OURS else ""
        elements.append(text(start - 8, y + 12, engine, style, "end"))
        if engine not in rates:
            elements.append(text(start, y + 12, "not measured", "note"))
            continue
        width, colour = BAR_WIDTH * rates[engine] / max(rates.values()), "ours" if engine in OURS else "peer"
        elements.append(
            f'<rect x="{start}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT}" class="{colour}"/>'
        )
        elements.append(text(start + width + 6, y + 12, f"{float(f'{rates[engine]:.3g}'):,.0f}", style))
    return elements


def read_panels(report: Record) -> dict[str, dict[str, float]]:
    """Each measured test's title, with the engines' tokens a second."""
    panels = {}
    for test in TESTS.values():
        rows = [row for row in report["speed"] if (row["phase"], row["batch"]) == (test.phase, test.batch)]
        rates = {row["engine"]: float(row["tokens_per_s"]) for row in rows}
        if not all(0 < rate < math.inf for rate in rates.values()):
            raise ValueError("tokens_per_s must be positive")
        if rates:
            panels[test.title(report["prefill_tokens"]).capitalize()] = rates
    if not panels or not report["device_name"]:
        raise ValueError("it has no figures for mini-infer's whole model")
    return panels


def draw(report: Record) -> str:
    panels = read_panels(report)
    title = f"{MODEL_NAMES.get(report['model'], report['model'])} on {report['device_name']}, tokens/s"
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items() if version)
    width, height = 2 * PANEL_WIDTH + MARGIN, HEADER_HEIGHT + PANEL_HEIGHT * math.ceil(len(panels) / 2)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        f"<title>{markup(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="card"/>',
        text(MARGIN, 28, title, "title"),
        text(MARGIN, 47, f"Medians from one run; peers in f16. {versions}", "note"),
    ]
    for index, (name, rates) in enumerate(panels.items()):
        left, top = MARGIN + PANEL_WIDTH * (index % 2), HEADER_HEIGHT + PANEL_HEIGHT * (index // 2)
        elements += panel(left, top, name, rates)
    return "\n".join([*elements, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", type=Path, help="from gpu_peers.py --json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        chart = draw(json.loads(arguments.figures.read_bytes()))
        arguments.chart.write_text(chart, encoding="utf-8")
    except OSError as error:
        raise SystemExit(str(error)) from None
    except (ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{arguments.figures}: {error!r}; make it with gpu_peers.py --json") from None


if __name__ == "__main__":
    main()
