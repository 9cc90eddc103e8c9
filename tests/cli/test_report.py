"""`--html`, as headless Chromium shows it on a phone and on a desk, light and dark.

The files in samples/ are excerpts of `tune --json` and `predict --calibrate --json` on an H100.
"""

import html
import json
import math
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"
HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'<script>é" + "w" * 80
SCREENS = {"phone": (320, "light"), "desk": (1200, "dark")}

# Runs in a page of its own, which holds each report in a frame for each screen.
MEASURE = """
const all = (root, selector) => [...root.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
const share = (element, name) => parseFloat(element.getAttribute(name));
function measure(frame) {
  const page = frame.contentDocument, style = frame.contentWindow.getComputedStyle(page.body);
  all(page, "details").forEach(details => details.open = true);
  const outside = (part, card) => box(part).left < box(card).left || box(part).right > box(card).right;
  const collide = (a, b) => a !== b && box(a).left < box(b).right && box(b).left < box(a).right &&
                            Math.abs(box(a).top - box(b).top) < 6;
  return {
    text: page.body.innerText,
    width: page.documentElement.scrollWidth,
    colors: [style.color, style.backgroundColor],
    active: all(page, "script, img, link, iframe, [src], [href], [onerror]").length,
    outside: all(page, "article").flatMap(card => all(card, "svg *:not(title), b, span, p")
                                  .filter(part => outside(part, card)).map(part => part.outerHTML)),
    colliding: all(page, "svg").flatMap(svg => all(svg, "text").filter(
                   (a, _, texts) => texts.some(b => collide(a, b))).map(text => text.outerHTML)),
    cards: all(page, "article").map(card => ({
      title: card.querySelector("h2").textContent,
      bars: all(card, ".bar").map(bar => all(bar, "rect:not(.track)")
                .reduce((sum, part) => sum + box(part).width, 0) / box(bar.querySelector("svg")).width),
      ranges: all(card, ".bar line").flatMap(line => [share(line, "x1") / 100, share(line, "x2") / 100]),
      figures: all(card, ".bar b").map(figure => figure.textContent),
      points: all(card, "circle").map(point => [share(point, "cx"), share(point, "cy")]),
      ticks: all(card, ".plot text[dy='18']").map(tick => [share(tick, "x"), parseFloat(tick.textContent)]),
      cells: all(card, ".heat g").map(cell => [cell.querySelector("title").textContent,
                 cell.querySelector("text").textContent, cell.querySelector(".kept") !== null]),
    })),
  };
}
onload = () => document.querySelector("pre").textContent =
    JSON.stringify(Object.fromEntries(all(document, "iframe").map(frame => [frame.name, measure(frame)])));
"""


def with_hostile_names(value):
    if isinstance(value, dict):
        named = ("model", "device_name", "driver", "gpu", "measured_on", "name", "op")
        return {k: HOSTILE if k in named else with_hostile_names(v) for k, v in value.items()}
    return list(map(with_hostile_names, value)) if isinstance(value, list) else value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def results(cli, tiny, folder):
    """Each page's JSON. The page itself is NAME.html in the folder."""
    model = shutil.copytree(tiny, folder / HOSTILE)
    commands = {
        "bench": ("bench", model, "--prompt-tokens", 8, "-n", 4, "--repeats", 2, "--profile", "--threads", 1),
        "ops": ("ops", "gelu", "int8", "--threads", 1),
        "predict": ("predict", 1024, 2304, 768, "--calibration", "shipped"),
    }
    found = {name: cli.json(*words, "--html", folder / f"{name}.html") for name, words in commands.items()}
    for command in ("tune", "predict"):
        name = f"{command}_sample"
        found[name] = with_hostile_names(json.loads((SAMPLES / f"{command}.json").read_text()))
        (folder / "sample.json").write_text(json.dumps(found[name]))
        page = subprocess.check_output([cli.path.with_name("report_driver"), command, folder / "sample.json"])
        (folder / f"{name}.html").write_bytes(page)
    return found


@pytest.fixture(scope="module")
def shown(results, folder):
    """What MEASURE finds, by "PAGE SCREEN"."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    frames = "".join(
        f'<iframe name="{name} {screen}" src="{name}.html" width={width} '
        f'style="color-scheme:{scheme}"></iframe>'
        for name in results
        for screen, (width, scheme) in SCREENS.items()
    )
    (folder / "frames.html").write_text(f"<!doctype html><pre></pre>{frames}<script>{MEASURE}</script>")
    offline = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    words = [
        "chromium",
        *flags,
        *offline,
        f"--user-data-dir={folder}/profile",
        (folder / "frames.html").as_uri(),
    ]
    page = subprocess.run(words, capture_output=True, check=True, timeout=300).stdout.decode()
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]))


def card(shown, page, title):
    return next(card for card in shown[f"{page} desk"]["cards"] if card["title"].startswith(title))


def scaled(values):
    return pytest.approx([value / max(values) for value in values], abs=0.005)


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", ["bench", "ops", "predict", "tune_sample", "predict_sample"])
def test_layout(shown, name, screen):
    page = shown[f"{name} {screen}"]
    assert page["cards"]
    assert page["width"] <= SCREENS[screen][0]
    assert (page["outside"], page["colliding"], page["active"]) == ([], [], 0)
    assert not re.search(r"\b(nan|inf|null)\b", page["text"])
    assert (HOSTILE in page["text"]) == (name not in ("ops", "predict"))
    ink, paper = (int(re.search(r"\d+", color)[0]) for color in page["colors"])
    assert (ink - paper if SCREENS[screen][1] == "dark" else paper - ink) > 150


def test_bench_bars(shown, results):
    rows = results["bench"]["results"]
    for test in ("decode", "prefill"):
        drawn = card(shown, "bench", test.title())
        runs = [[row[f"{test}_{end}tokens_per_s"] for end in ("", "min_", "max_")] for row in rows]
        ends = [end for _, least, most in runs if most > least for end in (least, most)]
        scale = max(most for *_, most in runs)
        assert drawn["bars"] == pytest.approx([median / scale for median, *_ in runs], abs=0.005)
        assert drawn["ranges"] == pytest.approx([end / scale for end in ends], abs=0.005)
        spreads = [float(re.search(r"±(\d+)%", figure)[1]) for figure in drawn["figures"]]
        assert spreads == pytest.approx([50 * (most - least) / mid for mid, least, most in runs], abs=0.51)
    assert "can be below the total" in shown["bench desk"]["text"]
    memory = [row["weight_bytes"] + row["kv_bytes"] + row["scratch_bytes"] for row in rows]
    assert card(shown, "bench", "Memory")["bars"] == scaled(memory)
    kernels = rows[0]["prefill_profile"]["kernels"]
    assert shown["bench desk"]["cards"][-1]["bars"] == scaled([kernel["total_seconds"] for kernel in kernels])


def test_a_page_has_its_date_and_command(cli, tiny, tmp_path):
    page = tmp_path / "it's a $page.html"
    words = [
        "bench",
        f"{tiny}{'/.' * 300}",
        "--prompt-tokens=4",
        "-n",
        "2",
        "--repeats=1",
        "--html",
        str(page),
    ]
    before = time.strftime("%F %R", time.gmtime())
    cli(*words)
    footer = html.unescape(re.search("<footer>(.*)</footer>", page.read_text())[1])
    assert before <= re.search("on (.*) UTC", footer)[1] <= time.strftime("%F %R", time.gmtime())
    assert shlex.split(footer.partition("in full: ")[2]) == ["mini-infer", *words]
    assert "One run shows no spread" in page.read_text()


def positions(plot, values):
    """Where the plot's own labels put the values on its x axis, in percent."""
    (left, least), *_, (right, most) = plot["ticks"]
    return [left + (right - left) * math.log(value / least, most / least) for value in values]


def test_ops_charts(shown, results):
    variants = results["ops"]["results"]
    assert card(shown, "ops", "gelu")["bars"] == scaled([variant["us"] for variant in variants])
    roofline = card(shown, "ops", "Roofline")
    across = positions(roofline, [variant["flops"] / variant["bytes"] for variant in variants])
    assert [x for x, _ in roofline["points"]] == pytest.approx(across, abs=0.02)
    errors = [scheme["mean_squared_error"] for scheme in results["ops"]["int8"][0]["schemes"]]
    assert card(shown, "ops", "INT8")["bars"] == scaled(errors)


def test_predict_charts(shown, results):
    tiles = results["predict"]["results"]
    assert card(shown, "predict", "Time by tile")["bars"] == scaled([tile["predicted_us"] for tile in tiles])
    for title, unit in (("Time", "us"), ("Energy", "joules")):
        plot = card(shown, "predict_sample", title)
        samples = [one for one in results["predict_sample"]["results"] if one.get(f"measured_{unit}")]
        for axis, source in enumerate(("measured", "predicted")):
            drawn = [100 - point[1] if axis else point[0] for point in plot["points"]]
            assert drawn == pytest.approx(
                positions(plot, [one[f"{source}_{unit}"] for one in samples]), abs=0.02
            )


def test_heat_map(shown, results):
    op = results["tune_sample"]["steps"][0]["ops"][0]
    times = {candidate["shape"]: candidate.get("step_us") for candidate in op["candidates"]}
    default, best, kept = (op["candidates"][op[key]]["shape"] for key in ("default", "best", "kept"))
    cells = {title.split(": ")[0]: rest for title, *rest in card(shown, "tune_sample", HOSTILE)["cells"]}
    assert best in cells
    assert [shape for shape, (_, framed) in cells.items() if framed] == [kept]
    for shape, (figure, _) in cells.items():
        assert float(figure) == pytest.approx(100 * (times[shape] / times[default] - 1), abs=0.5)


def test_a_file_that_cannot_be_written(cli, tiny, tmp_path):
    assert "cannot write" in cli.error("bench", "absent/model", "--html", tmp_path / "no/page.html")
    assert "is a folder" in cli.error("bench", "absent/model", "--html", tmp_path)
    words = ("bench", tiny, "--kernels", "fused", "--prompt-tokens", 4, "-n", 1, "--repeats", 1)
    full = cli(*words, "--html", "/dev/full", status=1)
    assert "No space left" in full.stderr
    assert "tok/s" in full.stdout


def test_a_failed_command_leaves_the_earlier_page(cli, tmp_path):
    (tmp_path / "page.html").write_text("earlier")
    cli.error("bench", tmp_path / "absent", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text() == "earlier"
