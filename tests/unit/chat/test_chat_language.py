"""The interpreter against Jinja itself: the same text, or a failure in both."""

import itertools
import random
import struct
import unicodedata
from pathlib import Path

import pytest
from chat_conversations import PLAIN, WITH_TOOLS
from chat_reference import both_renderings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")

S, M = " Be\u00a0brief.\u2003\n", 'né, "日本"\t\x01,🙂'
VARIABLES = {
    "s": S,
    "m": M,
    "messages": [{"role": "system", "content": S}, {"role": "user", "content": M}, {"role": "assistant"}],
    "eos_token": "</s>",
    "documents": None,
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 ; 7 // 2 ; -7 // 2 ; 7 % -3 ; -7 % 3 ; true + 1 ; 1 ~ 2 * 3 ; -1 | string ; 2 - -1
1 < 2 ; 2 <= 2 ; 2 > 2 ; 2 >= 3 ; 1 == true ; none == none ; x == y ; x == none ; [1, [2]] == [1, [2]]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1} ; {'a': 1} == {'b': 1} ; {'a': {'b': 1}}.a.b ; {'a': 1, 'a': 2} | length
'' or 'b' ; 'a' or x.y ; 0 and x.y ; 1 and 'b' ; not 1 == 2 ; not not 'a' ; not 1 in [1] ; 1 not in (1, 2)
'a' in 'cat' ; '' in '' ; 'role' in messages[0] ; 'a' in x ; 1 if 0 ; 1 if 0 else 2 if 0 else 3
'a' "b" ; '\n\t\\\'\x41\u00e9\U0001F642\101\0\q' ; "}}" ; '{%' ; None ; True ; x ; none.a ; messages.0.role
messages[-1].role ; messages[3] ; messages['a'] ; messages[1:] | length ; messages[::-1][0].role
m[1] ; m[-1] ; m[99] ; m[1:5] ; m[-3:] ; m[:-99] ; m[::-1] ; m[7:2:-2] ; m[5:1] ; m[::99]
m[none:2] ; m | length
s | trim ; s.strip() ; s.lstrip() ; s.rstrip() ; m.strip('🙂,né') ; m | trim('n') ; x | trim ; none | trim
m.split(',') | join('|') ; m.split(',', 1) | last ; ''.split('a') | length ; m.replace(',', '..')
m | replace(',', '', 1) ; m.startswith('né') ; m.endswith('') ; 'a'.endswith('ba') ; m | first ; [] | first
messages[0] | join(',') ; m | list | length ; [1] + [2] == [1, 2] ; x | length ; x | default(1)
'' | default(1) ; '' | default(1, true) ; messages[0].get('role') ; messages[0].get('a') ; {}.get('a', 1)
messages | tojson ; messages | tojson(indent=2) ; [[], {}, none, true, -1] | tojson(indent=0)
range(3) | join ; range(5, 0, -2) | join ; range(2, 1) | length ; namespace(a=1).a ; strftime_now('%Y 100%%')
range is defined ; enable_thinking is defined ; eos_token ; bos_token is defined ; documents
1.5 ; 1e3 ; 1_000 ; 2.50e-7 ; 7 / 2 ; 2 ** 3 ** 2 ; 2 ** -1 ; -7.5 // 2 ; 1 < 2 < 2 ; - - 1 ; +true
() ; (1,) ; 1, 2 ; [[1, 2]].0.1 ; {(1, 2): 3}[1, 2] ; [m, s, "'", '\'"', x, none] ; {}.items() ; 'ab' * 2
{'items': 1}.items is number ; {'items': 1}['items'] ; {}['items'] is defined ; {'pop': 1}.pop ; m.title.a
'%s is %d%%' % ('a', 1) ; '%(a)r' % {'a': 'b'} ; '%s' | format([1]) ; '{}{{{a}}}{}'.format(1, 2, a=3)
'{1}{0}'.format(*'ab') ; dict([('a', 1)], **{'b': 2}) ; namespace({'a': 1}).a ; strftime_now('%-m %F%z')
'<' | safe + '<' ; '"' + '<' | safe | trim + '&' ; '<' | safe ~ '<' ; m | e | e ; ['a' | safe]
' a  b c '.split() ; ' a  b c '.split(none, 1) ; ' a  b c '.rsplit(maxsplit=1) ; 'aaa'.rsplit('aa')
'a\r\nb\n\n\x85c'.splitlines() ; 'a\n\nb\n' | indent(2, true) ; 'a\n\nb' | indent('>', blank=true)
m.find(',', 3) ; m.rfind(',') ; m.find('', 99) ; m.index('本') ; m.count(',') ; m.replace('', '-', 2)
m.startswith(('a', 'n')) ; m.removesuffix('🙂') ; m.rpartition('z') ; '-'.join('ab') ; 'ß' | upper
"it's a-b (c" | title ; "it's a-b".title() ; 'ΟΔΟΣ ΑΣ.Α Σ İ' | lower ; 'éA' | capitalize ; '١2'.isdigit()
' 1_2 ' | int ; '-1.9e1' | int ; 'a' | int(7) ; '.5' | float ; 2.5 | round ; 2.675 | round(2) ; -1.5 | abs
-0.2 | round(0, 'ceil') ; 3 is divisibleby 3 ; 1 is in [1] ; false is sameas false ; 1 is not eq(2)
messages | map(attribute='content', default=1) | list
messages | map(attribute='role.0') | map('upper') | join
messages | selectattr('role', 'in', ['user']) | first ; messages | rejectattr('content') | list
[0, 1, 2] | select | reject('>', 1) | list ; 1 if [] | select else 0 ; none | map('trim') | list
['b', 'A', 'a', 'B'] | sort(reverse=true) ; ['b', 'A', 'a'] | unique | list ; ['b', 'C'] | max(true)
[{'a': 1, 'b': 2}, {'a': 1, 'b': 1}] | sort(attribute='a,b') ; {'b': 1, 'C': 0} | dictsort(by='value')
[[1], [2]] | sum(start=[]) ; messages | join(attribute='role') ; [1, 2, 1].count(1) ; (1, 2).index(2)
{'b': m, 'a': (1.0,)} | tojson(sort_keys=true, separators=(',', ':'), ensure_ascii=true)
{1: 2, none: '\x7f', false: 0.1} | tojson(indent='\t') ; 'é\x7f' | tojson(2)
"""

VALUES = r"""
x ; none ; true ; 0 ; -3 ; 2.5 ; '' ; 'b A' ; '12' ; ('<' | safe) ; [] ; [2, 1] ; ['b', 'A'] ; (2, 1) ; {}
{'b': 1, 'A': [2]} ; range(2) ; {'a': 1}.keys() ; ([1] | select) ; namespace(a=1)
"""
USES = r"""
@ ; [@] ; -@ ; not @ ; @.a ; @[0] ; @['b'] ; @[1:] | list ; @.items() ; @.values() ; @.get('b') ; @.copy()
@.strip() ; @ | abs ; @ | capitalize ; @ | default(1) ; @ | dictsort ; @ | e ; @ | first ; @ | float
@ | indent ; @ | int ; @ | items | list ; @ | join(1) ; @ | last ; @ | length ; @ | list ; @ | lower
@ | map('string') | list ; @ | max ; @ | min ; @ | replace(1, 2) ; @ | reverse | list ; @ | round
@ | select | list ; @ | sort ; @ | string ; @ | sum ; @ | title ; @ | tojson ; @ | trim ; @ | unique | list
@ | upper ; dict(@) ; ','.join(@) ; {@: 1} | length ; @ is boolean ; @ is callable ; @ is defined
@ is false ; @ is float ; @ is integer ; @ is iterable ; @ is mapping ; @ is none ; @ is number ; @ is odd
@ is sequence ; @ is string ; @ is true ; @ is undefined ; @ is sameas none
"""

STATEMENTS = [
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.first }}{{ loop.last }}{{ loop.length }}{% endfor %}",
    "{% for c in 'aéb' %}[{{ loop.previtem }}{{ loop.nextitem }}]{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}"
    "{% endif %}{{ i }}{% endfor %}",
    "{% for i in 'ab' %}{% for j in 'cd' %}{{ loop.index }}{% break %}{% endfor %}"
    "{{ loop.index }}{% endfor %}",
    "{% set a = 1 %}{% for i in 'ab' %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in 'ab' %}{{ a }}{% if loop.first %}{% set a = 1 %}{% endif %}{{ a }}{% endfor %}",
    "{% set n = namespace(a=0) %}{% for i in 'ab' %}{% set n.a = n.a + 1 %}{% endfor %}{{ n.a }}",
    "{% if 0 %}{{ 1 | unknown }}{{ x.unknown() }}{% elif 0 %}b{% else %}c{% endif %}",
    "a\r\nb\rc{{ 'd\r\n' }}\n\n",
    "{ {{ 1 }} } }} %} #} {",
    "{% for k, (a, b) in {'x': 'ab', 'y': [1, 2]}.items() %}{{ k }}{{ a }}{{ b }}{% endfor %}",
    "{% for i in range(9) if i is odd %}{{ loop.index }}{{ loop.last }}{{ loop.revindex }}{% endfor %}",
    "{% set n = namespace(a=0) %}{% for i in 'abc' if not n.a %}{{ i }}{% set n.a = 1 %}{% endfor %}",
    "{% set n = namespace(a=0) %}{% for i in 'abc' if not n.a %}{{ loop.last }}{% set n.a = 1 %}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in 'a' %}c{% else %}d{% endfor %}",
    "{% for i in 'a' %}{% break %}{% else %}b{% endfor %}",
    "{% for i in 'aab' %}{{ loop.cycle(1, 2) }}{{ loop.changed(i) }}{{ loop.depth }}{% endfor %}",
    "{% set a, b = 1, 2 %}{% with a = b, c = a %}{{ a }}{{ c }}{% endwith %}{{ a }}{{ c }}",
    "{% set a | trim | upper %} b{% set c = 1 %} {% endset %}{{ a }}{{ c }}",
    "{% for i in 'ab' %}{% filter upper %}{{ i }}{% if loop.last %}{% break %}{% endif %}"
    "{% endfilter %}{% endfor %}",
    "{% generation %}a{% set b = 1 %}{{ b }}{% endgeneration %}{{ b }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a }}{{ b }}{{ c }}{% endmacro %}"
    "{{ f(1) }}{{ f(c=1, a=2) | length }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(50) }}",
    "{% macro f(a) %}{{ a is defined }}{{ b }}{{ i }}{% endmacro %}{% set b = 1 %}"
    "{% for i in 'a' %}{{ f() }}{% endfor %}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, b=3) }}{{ f(a=1) }}",
    "{% macro f() %}[{{ caller(1) }}]{% endmacro %}{% call(a) f() %}{{ a }}{{ m }}{% endcall %}",
    "{% macro range() %}a{% endmacro %}{% set g = range %}{{ g() }}{{ {'g': g}.g() }}",
    "{% macro f() %}{{ eos_token }}{% endmacro %}{{ f() }}{% set eos_token = 1 %}{{ f() }}",
    "{% for i in 'a' %}{{ m }}{{ s }}{% endfor %}{% set m = 1 %}{% if 0 %}{% set s = 1 %}{% endif %}",
    "{% set a = m ~ 1 %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a }}{{ b }}{{ c }}{{ b + b }}",
    "{% if 0 %}{% include 'a' %}{{ 0x1F }}{{ '\\N{BULLET}' }}{% block b %}{% endblock %}{% endif %}a",
]
FAILURES = [
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% for i in 'a' %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}",
    "{{ messages.append(1) }}",
    "{{ messages[0].update({}) }}",
    "{{ '%s %s' % 1 }}",
    "{{ '{'.format() }}",
    "{% do 1 %}",
]


def split(table):
    return table.strip().replace("\n", " ; ").split(" ; ")


def outcomes(templates, variables=VARIABLES):
    for template, ((ours, theirs),) in zip(templates, both_renderings(templates, [variables]), strict=True):
        yield template, ours, theirs


def check(templates, variables=VARIABLES):
    assert not [case for case in outcomes(templates, variables) if case[1] != case[2]]


def test_expressions():
    check([f"{{{{ {expression} }}}}" for expression in split(EXPRESSIONS)])


def test_statements():
    check(STATEMENTS)


def test_what_fails_in_jinja_fails():
    assert not [case for case in outcomes(FAILURES) if "text" in case[1] or "text" in case[2]]


def test_every_kind_of_value_in_every_use():
    values = split(VALUES)
    uses = [use.replace("@", "v") for use in split(USES)]
    uses += [f"v {symbol} w" for symbol in ("+", "-", "*", "/", "//", "%", "~", "==", "<", "in")]
    # One template for each use, as Jinja is slow to compile. The variables choose the values.
    choose = "".join(
        f"{{% set {name} = [{', '.join(values)}][{index}] %}}" for name, index in (("v", "i"), ("w", "j"))
    )
    indices = range(len(values))
    excuses = (
        "is not supported",
        "cannot print",
        "compare a dict's view",
        "order by a dict's view",
    )
    faults = []
    for is_binary in (False, True):
        chosen = [use for use in uses if use.endswith(" w") == is_binary]
        pairs = [{"i": i, "j": j} for i, j in itertools.product(indices, indices if is_binary else [0])]
        results = both_renderings([f"{choose}{{{{ {use} }}}}" for use in chosen], pairs)
        for use, row in zip(chosen, results, strict=True):
            assert any("text" in ours for ours, _ in row), use
            for pair, (ours, theirs) in zip(pairs, row, strict=True):
                is_refused = any(excuse in ours.get("error", "") for excuse in excuses)
                if ours.get("text") != theirs.get("text") and not is_refused:
                    faults.append((use, values[pair["i"]], values[pair["j"]], ours, theirs))
    assert not faults


def test_floats_are_spelled_as_in_python():
    generator = random.Random(4)
    floats = [struct.unpack("d", struct.pack("Q", generator.getrandbits(62)))[0] for _ in range(1000)]
    floats += [2.0**power for power in range(-1074, 1024)] + [-(10.0**power) for power in range(-8, 24)]
    check(["{{ floats }}"], {"floats": [*floats, 0.0, -0.0, 1234.5, 0.00012]})


def test_letter_case_and_repr_of_all_old_characters():
    """Newer ones depend on the versions of Python and utf8proc."""
    known = [chr(code) for code in range(0x2600) if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    check(
        ["{{ text | upper }}", "{{ text | lower }}", "{{ [text] }}", "{{ text | title }}"],
        {"text": " ".join(known)},
    )


def test_tools_and_their_calls():
    template = (Path(__file__).parent / "templates/tools.jinja").read_text()
    for ours, theirs in both_renderings([template], PLAIN + WITH_TOOLS)[0]:
        assert "text" in ours
        assert ours == theirs


def test_white_space_around_tags():
    generator = random.Random(1)

    def piece():
        before, after = generator.choices(["", "", "-", "+"], k=2)
        tags = [f"{{%{before} set a = 1 {after}%}}", f"{{#{before} c {after}#}}"]
        tags.append(f"{{{{{before} 1 {after.strip('+')}}}}}")
        tags.append(f"{{%{before} raw {after.strip('+')}%}}\n {{{{ \n {{%{after} endraw {before}%}}")
        return generator.choice([*tags, "a", " ", "  ", "\t", "\n", "\n", "\r\n", "\u00a0"])

    check(["".join(piece() for _ in range(12)) for _ in range(500)])
