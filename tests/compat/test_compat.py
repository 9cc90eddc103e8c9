"""What a release had, every later build has. Additions pass; surface.py freezes them for the next release."""

import json
import sys

import built
import pytest
import surface
from built import run
from surface import FROZEN


@pytest.mark.parametrize("area", surface.AREAS)
def test_no_frozen_fact_is_broken(area):
    frozen = surface.frozen(area)
    assert frozen
    assert sorted(frozen - set(surface.AREAS[area]())) == []


def test_the_frozen_programs_print_what_they_did():
    expected = (FROZEN / "program.out").read_text()
    assert run(built.BUILD / "bin/compat_program", built.TINY) == expected
    assert run(sys.executable, FROZEN / "program.py", built.TINY, env=built.python_environment()) == expected


def test_a_frozen_calibration_is_read_whole():
    sample = FROZEN / "calibration-1.json"
    said = json.loads(run(built.PROGRAM, "predict", 1024, 2304, 768, "--calibration", sample, "--json"))
    assert said["calibration_source"] == str(sample)
    assert json.loads(sample.read_text()).items() <= said["calibration"].items()


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("minf_step(minf_engine *engine)", "minf_step(minf_engine *other_name)", False),
        (
            "MINF_API const char *minf_version",
            "MINF_API int minf_added(void); MINF_API const char *minf_version",
            False,
        ),
        ("minf_step(minf_engine *engine)", "minf_step(minf_engine *engine, int steps)", True),
        ("int64_t minf_model_get", "int32_t minf_model_get", True),
        ("int32_t id, size_t *length", "int64_t id, size_t *length", True),
        ("typedef int minf_text_callback", "typedef void minf_text_callback", True),
        ("MINF_ERROR_FILE = 3", "MINF_ERROR_FILE = 30", True),
    ],
)
def test_a_changed_header_is_judged_rightly(old, new, breaks):
    header = built.HEADER.read_text()
    assert old in header
    assert (
        bool(set(surface.declarations(header)) - set(surface.declarations(header.replace(old, new))))
        == breaks
    )


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        ('{"a": [{"b": 1.5, "c": 2}]}', False),
        ('{"a": [{"b": "1"}]}', True),
        ('{"a": {"b": 1}}', True),
        ("{}", True),
    ],
)
def test_changed_json_is_judged_rightly(changed, breaks):
    assert (
        bool(set(surface.fields("", {"a": [{"b": 1}]})) - set(surface.fields("", json.loads(changed))))
        == breaks
    )
